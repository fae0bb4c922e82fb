package zk

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync"
	"time"
)

// A link finds servers for one session, as go-zookeeper's dialer and host
// provider. The stock ones sleep for a second before they try a server again,
// wait minutes for one that is silent, and hide the timeout that was granted.
type link struct {
	ctx      context.Context // the session's
	tls      *tls.Config
	patience time.Duration // for one server to grant the session
	parked   chan struct{} // gets a value when go-zookeeper has no connection, and will get none

	// Only go-zookeeper's connecting goroutine uses these.
	addrs        []string
	next, misses int

	mu      sync.Mutex
	socket  *socket
	up      bool
	trouble error         // why the last attempt failed
	changed chan struct{} // closed when it comes up, or every server has failed
}

func (l *link) Init(addrs []string) error {
	l.addrs = addrs // go-zookeeper has shuffled them
	return nil
}

func (l *link) Len() int { return len(l.addrs) }

func (l *link) Connected() { l.misses = 0 }

// Next reports a full round only to make go-zookeeper see that it is closed.
func (l *link) Next() (addr string, fullRound bool) {
	if rounds := l.misses / len(l.addrs); rounds > 0 && l.misses%len(l.addrs) == 0 {
		l.announce(false)
		pause(l.ctx, 8*time.Millisecond<<min(rounds, 5))
	}
	if l.ctx.Err() != nil {
		select {
		case l.parked <- struct{}{}:
		default:
		}
		// Close is quick if its request is queued by the time that we return.
		time.Sleep(5 * time.Millisecond)
		return "", true
	}
	l.misses++
	l.next = (l.next + 1) % len(l.addrs)
	return l.addrs[l.next], false
}

func (l *link) dial(_, addr string, _ time.Duration) (net.Conn, error) {
	l.cut()
	began := time.Now()
	ctx, cancel := context.WithTimeout(l.ctx, l.patience)
	defer cancel()
	conn, err := dial(ctx, addr, l.tls)

	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.trouble = fmt.Errorf("%v", err) //nolint:errorlint // Our timeout must not pass for the caller's.
		return nil, err
	}
	if err := l.ctx.Err(); err != nil {
		_ = conn.Close()
		return nil, err
	}
	l.trouble = fmt.Errorf("%s granted no session; it may be without a majority, have too many connections, or differ about TLS (zk:// or zks://)", addr)
	l.socket = &socket{Conn: conn, reader: bufio.NewReaderSize(conn, 32<<10), dialed: began, patience: l.patience}
	return l.socket, nil
}

func dial(ctx context.Context, addr string, config *tls.Config) (net.Conn, error) {
	if config != nil {
		return (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", addr)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", addr)
}

// current returns the latest socket, and whether the session is live on it.
func (l *link) current() (*socket, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.socket, l.up
}

// cut makes go-zookeeper fail the requests under way, and move on.
func (l *link) cut() {
	if socket, _ := l.current(); socket != nil {
		_ = socket.Close()
	}
}

func (l *link) down() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.up = false
}

func (l *link) announce(up bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.up = up
	close(l.changed)
	l.changed = make(chan struct{})
}

// ready waits for a connection, until each server has been tried.
func (l *link) ready(ctx context.Context) error {
	l.mu.Lock()
	up, changed := l.up, l.changed
	l.mu.Unlock()
	if up {
		return context.Cause(l.ctx)
	}
	select {
	case <-changed:
	case <-ctx.Done():
		return ctx.Err()
	case <-l.ctx.Done():
		return context.Cause(l.ctx)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.up {
		return nil
	}
	return l.trouble
}

// pause reports whether d went by before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
