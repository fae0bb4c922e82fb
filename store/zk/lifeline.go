package zk

import (
	"sync"
	"time"
)

// A lifeline knows how long the leader will keep a session.
//
// The leader ends a session one timeout after it last heard of it. It hears at
// once of a handshake, but of no request that goes through a follower, not even
// of a write that it commits. The follower only makes a note, and hands that in
// when the leader pings it, every half tick. So a write proves that the leader
// knows of the requests that were answered half a tick before it was sent, and
// of none since. Clients are not told the tick, but a session lasts two or more.
type lifeline struct {
	mu       sync.Mutex
	timeout  time.Duration // the least that was granted; 0 before the first handshake
	known    time.Time     // the leader that commits our next write has heard of us since
	pending  []touch       // what it may not have heard of
	answered time.Time     // when a server last showed signs of life
}

type touch struct{ sent, answered time.Time }

// beats is how many heartbeats a session sends in one timeout.
const beats = 12

func (l *lifeline) shook(dialed, now time.Time, granted time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timeout == 0 || granted < l.timeout {
		l.timeout = granted
	}
	l.known, l.pending, l.answered = dialed, nil, now
}

func (l *lifeline) touched(sent, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mature(now)
	l.pending, l.answered = append(l.pending, touch{sent, now}), now
}

func (l *lifeline) mature(now time.Time) {
	for ; len(l.pending) > 0 && now.Sub(l.pending[0].answered) >= l.timeout/4; l.pending = l.pending[1:] {
		if sent := l.pending[0].sent; sent.After(l.known) {
			l.known = sent
		}
	}
}

// left returns how long from now the session will last, provided that a write
// which is sent after now succeeds.
func (l *lifeline) left(now time.Time) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mature(now)
	// Only the wall clock counts a suspend.
	left := l.timeout - max(now.Sub(l.known), now.Round(0).Sub(l.known.Round(0)))
	// This allows for drift, and puts the later of two answers after the earlier.
	return max(left-left/100, 0)
}

// state returns the session's timeout, and when a server last answered.
func (l *lifeline) state() (timeout time.Duration, answered time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.timeout, l.answered
}
