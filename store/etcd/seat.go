package etcd

import (
	"context"
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dlock/dlock/internal/driver"
)

var errChanged = errors.New("the ticket changed while it was being renewed")

// hold answers for an admitted ticket whose key has e in it. The first time
// after a wait, it also writes the ticket as a holder.
func (r *round) hold(n *renewal, e *entry, header *pb.ResponseHeader) {
	held := driver.Answer{State: driver.Held, Token: e.created}
	atHome := n.was.atHome && e.lease == n.was.home.id
	st := r.update(n.ticket, func() {
		n.admit()
		if atHome {
			n.modified = max(n.modified, e.modified)
		}
	})

	switch {
	case !atHome:
		run(&r.seating, func() {
			ttl, err := r.move(r.ctx, n.ticket, e, r.called)
			if held.TTL = ttl; err != nil {
				held = driver.Answer{}
			}
			r.report(n.index, held, err)
		})
	case !st.seated:
		// Only Status gains by this write, so the renewal does not depend on it.
		r.answer(n, held, header)
		run(&r.seating, func() { _, _ = r.seat(r.ctx, n.ticket, e, n.was.home) })
	default:
		r.answer(n, held, header)
	}
}

// move puts an admitted ticket on its home lease, and returns its TTL from called.
func (s *store) move(ctx context.Context, t *ticket, e *entry, called time.Time) (_ time.Duration, err error) {
	var (
		l *lease
		b *beat
	)
	// The lease may have run out during the wait. A recent beat would not do:
	// the ticket must last for as long as it was promised on the other.
	for pass := 0; pass == 0 || (pass == 1 && expired(err)); pass++ {
		if l, err = s.leaseFor(ctx, t, true); err == nil {
			b, err = s.leases.renew(ctx, l)
		}
	}
	if err != nil {
		return 0, err
	}
	header, err := s.seat(ctx, t, e, l)
	if err != nil {
		return 0, err
	}
	return b.vouch(called, header)
}

func (s *store) seat(ctx context.Context, t *ticket, e *entry, home *lease) (*pb.ResponseHeader, error) {
	r := e.record
	r.since = s.standingOf(t).admittedAt
	response, err := s.write(ctx, t.dir, e.unchanged(), []clientv3.Op{clientv3.OpPut(t.key, r.String(), clientv3.WithLease(home.id))})
	if err != nil {
		return nil, home.blame(err)
	}
	if !response.Succeeded {
		return nil, errChanged
	}
	s.update(t, func() { t.atHome, t.seated, t.modified = true, true, max(t.modified, response.Header.Revision) })
	return response.Header, nil
}
