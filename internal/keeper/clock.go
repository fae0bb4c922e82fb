package keeper

import (
	"sync"
	"sync/atomic"
	"time"
)

// A clock gives the time since it started, with suspends of the machine counted.
//
// Go's monotonic clock stands still during a suspend, so a lease would look
// valid after it. The wall clock does not stand still, and time.Now reads both,
// so a change in the gap between them is a free sign that a suspend may have
// happened. Only then is the system asked.
type clock struct {
	origin time.Time
	gap    atomic.Int64 // wall minus monotonic, when last examined
	slept  atomic.Int64

	mu    sync.Mutex
	meter sleepMeter
}

// gapNoise is how far the gap may move without being examined.
const gapNoise = 5 * time.Millisecond

func (c *clock) start() {
	c.meter.start()
	c.origin = time.Now()
}

func (c *clock) now() time.Duration {
	t := time.Now()
	return c.reading(t.Sub(c.origin), time.Duration(t.UnixNano()-c.origin.UnixNano()))
}

func (c *clock) reading(monotonic, wall time.Duration) time.Duration {
	gap := wall - monotonic
	if (gap - time.Duration(c.gap.Load())).Abs() > gapNoise {
		c.mu.Lock()
		// slept goes first, so that whoever sees the new gap sees it too.
		c.slept.Store(int64(c.meter.total(gap - time.Duration(c.gap.Load()))))
		c.gap.Store(int64(gap))
		c.mu.Unlock()
	}
	return monotonic + time.Duration(c.slept.Load())
}

// margin is how much sooner than the store the keeper ends a lease: 1% for the
// clocks' drift, and the rest for a timer that fires late.
func margin(ttl time.Duration) time.Duration {
	return ttl/100 + min(ttl/10, 200*time.Millisecond)
}
