package contender

import (
	"context"
	"errors"
)

// A session is one SQL connection, with its two statements prepared.
type session struct {
	take, release step
	close         func() error
}

// sessions is a pool that is full from the start, and checks nothing.
type sessions struct {
	all  []session
	idle chan session
}

func connect(n int, open func() (session, error)) (*sessions, error) {
	pool := &sessions{idle: make(chan session, n)}
	for range n {
		s, err := open()
		if err != nil {
			return nil, errors.Join(err, pool.close())
		}
		pool.all = append(pool.all, s)
		pool.idle <- s
	}
	return pool, nil
}

func (p *sessions) close() (err error) {
	for _, s := range p.all {
		err = errors.Join(err, s.close())
	}
	return err
}

// rowLock polls, and borrows a session for each statement.
func rowLock(n int, open func() (session, error)) (Client, error) {
	pool, err := connect(n, open)
	if err != nil {
		return nil, err
	}
	borrow := func(choose func(session) step) step {
		return func(name, owner string) (bool, error) {
			s := <-pool.idle
			defer func() { pool.idle <- s }()
			return choose(s)(name, owner)
		}
	}
	return polling(borrow(func(s session) step { return s.take }), borrow(func(s session) step { return s.release }), pool.close), nil
}

// sessionLock waits in the server, and keeps its session until it unlocks.
func sessionLock(n int, open func() (session, error)) (Client, error) {
	pool, err := connect(n, open)
	if err != nil {
		return nil, err
	}
	return peer{close: pool.close, lock: func(_ context.Context, name string) (unlocker, error) {
		s := <-pool.idle
		if err := lostUnless(s.take(name, "")); err != nil {
			pool.idle <- s
			return nil, err
		}
		return func() error {
			defer func() { pool.idle <- s }()
			return lostUnless(s.release(name, ""))
		}, nil
	}}, nil
}
