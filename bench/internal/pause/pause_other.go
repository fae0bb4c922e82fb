//go:build !linux

package pause

import "time"

// A Timer serves one goroutine at a time.
type Timer struct{}

// New returns a timer, which must be closed.
func New() (*Timer, error) { return new(Timer), nil }

// Sleep returns after d.
func (*Timer) Sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}

// Close frees the timer.
func (*Timer) Close() error { return nil }
