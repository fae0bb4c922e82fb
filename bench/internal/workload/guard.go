package workload

import (
	"context"
	"strconv"
	"sync/atomic"

	"github.com/dlock/dlock/bench/internal/contender"
)

// A guard watches one name. It counts a violation when somebody gets in while
// another is inside, or with a token that is no greater than the last.
type guard struct {
	rig    *Rig
	name   string
	inside atomic.Int32
	token  atomic.Int64
}

func (r *Rig) guard(i int) *guard { return &guard{rig: r, name: r.prefix + strconv.Itoa(i)} }

func (g *guard) lock(ctx context.Context, client contender.Client) (contender.Hold, error) {
	hold, err := client.Lock(ctx, g.name)
	if err != nil {
		return nil, err
	}
	crowded, token := g.inside.Add(1) > 1, hold.Token()
	if last := g.token.Swap(token); crowded || (last != 0 && token <= last) {
		g.rig.violations.Add(1)
	}
	return hold, nil
}

func (g *guard) unlock(hold contender.Hold) error {
	g.inside.Add(-1)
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
