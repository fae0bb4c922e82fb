// Package batch merges concurrent calls into one request to a store. A call
// never waits for company: calls pile up only behind requests under way.
package batch

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// timeout bounds a merged request, which no one caller's context may cancel.
const timeout = 5 * time.Second

// Run makes one request. It returns an output for each input, or an error for all.
type Run[In, Out any] func(context.Context, []In) ([]Out, error)

// A Batcher runs the inputs of concurrent calls together, in arrival order.
type Batcher[In, Out any] struct {
	run       Run[In, Out]
	size      int
	pipelined bool
	ctx       context.Context
	stop      context.CancelFunc
	tasks     sync.WaitGroup
	callers   atomic.Int64

	mu    sync.Mutex
	free  int // how many more requests may start
	queue []*group[In, Out]
	usual int // the size of the last group
}

// A group is the calls that will share a request.
type group[In, Out any] struct {
	ins      []In
	contexts []context.Context
	outs     []Out
	err      error
	done     chan struct{}
}

// New returns a Batcher that gives run at most size inputs at a time, and has
// at most lanes runs under way.
func New[In, Out any](size, lanes int, run Run[In, Out]) *Batcher[In, Out] {
	ctx, stop := context.WithCancel(context.Background())
	return &Batcher[In, Out]{run: run, size: size, free: lanes, ctx: ctx, stop: stop}
}

// Do runs in and returns its output. If ctx ends first, in may still be run.
func (b *Batcher[In, Out]) Do(ctx context.Context, in In) (out Out, err error) {
	defer b.callers.Add(-1)
	if b.callers.Add(1) == 1 && b.pipelined {
		return b.alone(ctx, in)
	}
	b.mu.Lock()
	if b.free > 0 {
		b.free--
		b.mu.Unlock()
		defer b.handOn()
		return b.alone(ctx, in)
	}
	g := b.open()
	i := len(g.ins)
	g.ins, g.contexts = append(g.ins, in), append(g.contexts, ctx)
	b.mu.Unlock()

	select {
	case <-g.done:
	case <-ctx.Done():
	}
	select {
	case <-g.done:
		if g.err == nil && g.contexts[i] != nil {
			return g.outs[i], nil
		}
		return out, cmp.Or(g.err, ctx.Err())
	default:
		return out, ctx.Err()
	}
}

// open returns the group that has room.
func (b *Batcher[In, Out]) open() *group[In, Out] {
	if n := len(b.queue); n > 0 && len(b.queue[n-1].ins) < b.size {
		return b.queue[n-1]
	}
	g := &group[In, Out]{ins: make([]In, 0, b.usual), contexts: make([]context.Context, 0, b.usual), done: make(chan struct{})}
	if b.queue = append(b.queue, g); b.pipelined {
		b.tasks.Go(b.flush)
	}
	return g
}

func (b *Batcher[In, Out]) alone(ctx context.Context, in In) (out Out, err error) {
	outs, err := b.run(ctx, []In{in})
	if err != nil {
		return out, err
	}
	return outs[0], nil
}

// Close cancels the requests that their callers gave up on, and waits for them.
// No call of Do may be under way.
func (b *Batcher[In, Out]) Close() {
	b.stop()
	b.tasks.Wait()
}

// handOn passes a lone caller's lane to the calls that queued behind it.
func (b *Batcher[In, Out]) handOn() {
	if g := b.take(); g != nil {
		b.tasks.Go(func() {
			for ; g != nil; g = b.take() {
				b.serve(g)
				// The callers just answered often come straight back.
				runtime.Gosched()
			}
		})
	}
}

// take returns the next group, or frees the lane and returns nil.
func (b *Batcher[In, Out]) take() *group[In, Out] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.queue) == 0 {
		b.free++
		return nil
	}
	g := b.queue[0]
	b.queue, b.usual = slices.Delete(b.queue, 0, 1), len(g.ins)
	return g
}

// serve runs a group. A call that has been given up is left out, and its context is cleared.
func (b *Batcher[In, Out]) serve(g *group[In, Out]) {
	defer close(g.done)
	ins := g.ins[:0]
	for i, ctx := range g.contexts {
		if ctx.Err() == nil {
			ins = append(ins, g.ins[i])
		} else {
			g.contexts[i] = nil
		}
	}
	if len(ins) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(b.ctx, timeout)
	defer cancel()
	g.outs, g.err = b.run(ctx, ins)
	for i := 0; g.err == nil && i < len(g.contexts); i++ {
		if g.contexts[i] == nil {
			g.outs = slices.Insert(slices.Clip(g.outs), i, *new(Out))
		}
	}
}
