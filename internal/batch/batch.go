// Package batch merges concurrent calls into one request to a store. A call
// never waits for company: calls pile up only behind requests under way.
package batch

import (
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
	queue []*call[In, Out]
}

type call[In, Out any] struct {
	ctx  context.Context
	in   In
	out  Out
	err  error
	done chan struct{}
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
	c := &call[In, Out]{ctx: ctx, in: in, done: make(chan struct{})}
	if b.queue = append(b.queue, c); b.pipelined && len(b.queue) == 1 {
		b.tasks.Go(b.flush)
	}
	b.mu.Unlock()

	select {
	case <-c.done:
		return c.out, c.err
	case <-ctx.Done():
		return out, ctx.Err()
	}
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
	if calls := b.take(); calls != nil {
		b.tasks.Go(func() {
			for ; calls != nil; calls = b.take() {
				b.serve(calls)
				// The callers just answered often come straight back.
				runtime.Gosched()
			}
		})
	}
}

// take returns the next batch, or frees the lane and returns nil.
func (b *Batcher[In, Out]) take() []*call[In, Out] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.queue) == 0 {
		b.free++
		return nil
	}
	return b.next()
}

func (b *Batcher[In, Out]) next() []*call[In, Out] {
	n := min(len(b.queue), b.size)
	calls := b.queue[:n:n]
	b.queue = b.queue[n:]
	return calls
}

func (b *Batcher[In, Out]) serve(calls []*call[In, Out]) {
	calls = slices.DeleteFunc(calls, func(c *call[In, Out]) bool { return c.ctx.Err() != nil })
	if len(calls) == 0 {
		return
	}
	ins := make([]In, len(calls))
	for i, c := range calls {
		ins[i] = c.in
	}
	ctx, cancel := context.WithTimeout(b.ctx, timeout)
	defer cancel()
	outs, err := b.run(ctx, ins)
	for i, c := range calls {
		if c.err = err; err == nil {
			c.out = outs[i]
		}
		close(c.done)
	}
}
