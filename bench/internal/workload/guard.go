package workload

import (
	"context"
	"slices"
	"strconv"
	"sync"

	"github.com/dlock/dlock/bench/internal/contender"
)

// A guard watches one name. It counts a violation when somebody gets in while
// another is inside and knows of no loss, or with a token that is no greater than the last.
type guard struct {
	rig  *Rig
	name string

	mu     sync.Mutex
	inside []contender.Hold
	token  int64
}

func (r *Rig) guard(i int) *guard { return &guard{rig: r, name: r.prefix + strconv.Itoa(i)} }

func (g *guard) lock(ctx context.Context, client contender.Client) (contender.Hold, error) {
	hold, err := client.Lock(ctx, g.name)
	if err != nil {
		return nil, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if slices.ContainsFunc(g.inside, contender.Hold.Live) || (g.token != 0 && hold.Token() <= g.token) {
		g.rig.violations.Add(1)
	}
	g.inside, g.token = append(g.inside, hold), hold.Token()
	return hold, nil
}

func (g *guard) unlock(hold contender.Hold) error {
	// Two are inside only after a loss or a violation. Either way, the older can go.
	g.mu.Lock()
	g.inside = slices.Delete(g.inside, 0, 1)
	g.mu.Unlock()
	return hold.Unlock()
}

// pass locks and unlocks.
func (g *guard) pass(ctx context.Context, client contender.Client) error {
	hold, err := g.lock(ctx, client)
	if err != nil {
		return err
	}
	return g.unlock(hold)
}
