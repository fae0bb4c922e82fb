package dlock_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dlock/dlock"
)

func TestReentryNeedsNoRequest(t *testing.T) {
	inWorld(t, func(w *world) {
		outer := w.lock(w.Context())
		inner := w.lock(outer.Context())
		deepest := w.lock(inner.Context(), dlock.Shared())
		if w.requests != 1 || inner.Token() != outer.Token() || deepest.Token() != outer.Token() {
			w.Errorf("%d requests gave tokens %d, %d and %d", w.requests, outer.Token(), inner.Token(), deepest.Token())
		}

		for _, lease := range []*dlock.Lease{outer, deepest, inner} {
			w.held(true)
			w.must(lease.Context().Err())
			w.unlock(lease)
			w.is(context.Cause(lease.Context()), context.Canceled)
		}
		w.held(false)
	})
}

func TestOnlyTheSameClientReenters(t *testing.T) {
	inWorld(t, func(w *world) {
		_, err := w.rival.TryLock(w.lock(w.Context()).Context(), "job")
		w.is(err, dlock.ErrBusy)
	})
}

func TestReentriesTakeTurns(t *testing.T) {
	for name, mode := range map[string]dlock.Option{"exclusive": {}, "counted": dlock.Limit(5)} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				var (
					inside  atomic.Int64
					workers sync.WaitGroup
				)
				outer := w.lock(w.Context(), mode)
				for range 5 {
					workers.Go(func() {
						err := w.locks.Do(outer.Context(), "job", func(context.Context) error {
							defer inside.Add(-1)
							if inside.Add(1) > 1 {
								w.Error("two re-entries ran together")
							}
							time.Sleep(time.Minute)
							return nil
						}, mode)
						if err != nil {
							w.Error(err)
						}
					})
				}
				workers.Wait()
			})
		})
	}
}

func TestSharedReentriesRunTogether(t *testing.T) {
	inWorld(t, func(w *world) {
		outer := w.lock(w.Context())
		w.lock(outer.Context(), dlock.Shared())
		w.lock(outer.Context(), dlock.Shared())
		_, err := w.locks.TryLock(outer.Context(), "job")
		w.is(err, dlock.ErrBusy)
	})
}

func TestTurnLastsUntilItsOwnReentriesEnd(t *testing.T) {
	inWorld(t, func(w *world) {
		outer := w.lock(w.Context())
		first := w.lock(outer.Context())
		nested := w.lock(first.Context())
		w.unlock(first)

		_, err := w.locks.Lock(outer.Context(), "job", dlock.Wait(time.Minute))
		w.is(err, dlock.ErrBusy)

		w.unlock(nested)
		w.lock(outer.Context())
	})
}

func TestReentryCannotStrengthenALease(t *testing.T) {
	for _, modes := range [][2]dlock.Option{
		{dlock.Shared(), {}},
		{dlock.Shared(), dlock.Limit(2)},
		{dlock.Limit(2), {}},
		{dlock.Limit(2), dlock.Shared()},
		{dlock.Limit(2), dlock.Limit(3)},
	} {
		inWorld(t, func(w *world) {
			_, err := w.locks.Lock(w.lock(w.Context(), modes[0]).Context(), "job", modes[1])
			w.is(err, dlock.ErrInvalid)
		})
	}
}

func TestLossEndsEveryReentry(t *testing.T) {
	inWorld(t, func(w *world) {
		outer := w.lock(w.Context())
		inner := w.lock(outer.Context())
		waiting := start(func() error { return w.locks.Do(outer.Context(), "job", succeed) })

		w.lose("job")

		w.is(<-waiting, dlock.ErrLost)
		w.is(context.Cause(inner.Context()), dlock.ErrLost)
		for _, lease := range []*dlock.Lease{inner, outer, outer} {
			_, err := w.locks.Lock(context.WithoutCancel(lease.Context()), "job")
			w.is(err, dlock.ErrLost)
			w.is(lease.Unlock(w.Context()), dlock.ErrLost)
		}
	})
}

func TestUnlockedLeaseCountsForNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		outer := w.lock(w.Context())
		inner := w.lock(outer.Context())
		ctx := context.WithoutCancel(inner.Context())
		if dlock.FromContext(ctx, "job") != inner || dlock.FromContext(ctx, "other") != nil {
			w.Error("FromContext does not give the innermost lease of its name")
		}

		w.unlock(inner)
		if dlock.FromContext(ctx, "job") != outer {
			w.Error("FromContext does not pass over an unlocked lease")
		}
		w.unlock(w.lock(ctx))

		w.unlock(outer)
		if lease := dlock.FromContext(ctx, "job"); lease != nil || lease.Token() != 0 {
			w.Error("FromContext gives a lease that has ended")
		}
		if fresh := w.lock(ctx); fresh.Token() <= outer.Token() {
			w.Errorf("token %d follows %d", fresh.Token(), outer.Token())
		}
	})
}

func TestQueuedReentryKeepsTheLock(t *testing.T) {
	inWorld(t, func(w *world) {
		outer := w.lock(w.Context())
		first := w.lock(outer.Context())
		second := start(func() error {
			return w.locks.Do(context.WithoutCancel(outer.Context()), "job", func(context.Context) error {
				w.held(true)
				return nil
			})
		})
		w.unlock(outer)
		w.unlock(first)
		w.must(<-second)
		synctest.Wait()
		w.held(false)
	})
}
