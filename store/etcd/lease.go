package etcd

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// revokeTimeout bounds the tidying away of a lease, which expires in any case.
const revokeTimeout = time.Second

var errElection = errors.New("etcd has just changed its leader")

// A lease is one of etcd's. It is renewed only when a ticket on it is.
type lease struct {
	id   clientv3.LeaseID
	ttl  time.Duration // as granted
	term uint64        // the latest that was known before the grant
	dead atomic.Bool
	last atomic.Pointer[beat]
}

// A beat is a grant or a keep-alive that was answered.
type beat struct {
	lease *lease
	sent  time.Time
	term  uint64
}

// age returns how old b was at a moment. Only the wall clock counts a suspend,
// and only the monotonic clock cannot be set back.
func (b *beat) age(at time.Time) time.Duration {
	return max(at.Sub(b.sent), at.Round(0).Sub(b.sent.Round(0)), 0)
}

// vouch returns how long the lease lasts from called, given the header of a
// transaction that was sent after b was answered.
//
// A deposed leader answers keep-alives too, and its successor never hears of
// them. But if the majority is still in b's term, then the leader that counts
// has had b, and any later one starts every lease afresh.
//
// That must also be the lease's own term. A leader that wakes from a stall takes
// every lease that it knew for expired, and may have its successor revoke them
// (etcd's issue 15247, which still happens on 3.7 if the whole process stalls).
func (b *beat) vouch(called time.Time, header *pb.ResponseHeader) (time.Duration, error) {
	if header.GetRaftTerm() != b.term || b.term != b.lease.term {
		return 0, errElection
	}
	return b.lease.ttl - b.age(called), nil
}

// leases are a client's. Tickets that are renewed share one for each TTL.
type leases struct {
	*cluster
	streams  *streams
	turn     chan struct{} // lets one caller grant or renew for all that need it
	revoking sync.WaitGroup

	mu     sync.Mutex
	common map[int64]*lease // by the seconds asked for
}

func newLeases(c *cluster) *leases {
	return &leases{cluster: c, streams: newStreams(c), turn: make(chan struct{}, 1), common: map[int64]*lease{}}
}

func seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

func (p *leases) grant(ctx context.Context, ttl time.Duration) (*lease, error) {
	// The answer's term may be later than that of the leader that made the grant.
	term, sent := p.term.Load(), time.Now()
	granted, err := hedge(ctx, p.cluster, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
		return p.client.Grant(clientv3.WithRequireLeader(ctx), seconds(ttl))
	})
	if err != nil {
		return nil, err
	}
	p.note(granted.ResponseHeader)
	l := &lease{id: granted.ID, ttl: time.Duration(granted.TTL) * time.Second, term: term}
	l.last.Store(&beat{l, sent, granted.GetRaftTerm()})
	return l, nil
}

func (l *lease) spent() bool { return l.dead.Load() || l.last.Load().age(time.Now()) >= l.ttl }

// shared returns the lease that tickets with this TTL share.
func (p *leases) shared(ctx context.Context, ttl time.Duration) (l *lease, err error) {
	current := func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		l = p.common[seconds(ttl)]
		return l != nil && !l.spent() && l.term == p.term.Load()
	}
	err = p.unless(ctx, current, func() error {
		if l, err = p.grant(ctx, ttl); err != nil {
			return err
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		maps.DeleteFunc(p.common, func(_ int64, l *lease) bool { return l.spent() })
		p.common[seconds(ttl)] = l
		return nil
	})
	return l, err
}

// since returns a beat of l that is no older than a moment.
func (p *leases) since(ctx context.Context, l *lease, moment time.Time) (b *beat, err error) {
	fresh := func() bool {
		b = l.last.Load()
		return b.age(moment) == 0 && b.term == p.term.Load()
	}
	err = p.unless(ctx, fresh, func() error {
		b, err = p.renew(ctx, l)
		return err
	})
	return b, err
}

// unless calls do if done is false, even after others have had their turn.
func (p *leases) unless(ctx context.Context, done func() bool, do func() error) error {
	if done() {
		return nil
	}
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if done() {
		return nil
	}
	return do()
}

func (p *leases) renew(ctx context.Context, l *lease) (*beat, error) {
	sent := time.Now()
	term, err := hedge(ctx, p.cluster, func(ctx context.Context) (uint64, error) { return p.streams.keepAlive(ctx, l.id) })
	if err != nil {
		return nil, l.blame(err)
	}
	b := &beat{l, sent, term}
	l.last.Store(b)
	return b, nil
}

// blame takes l out of use if err says that it has gone.
func (l *lease) blame(err error) error {
	if expired(err) {
		l.dead.Store(true)
	}
	return err
}

// revoke ends a lease in the background, and with it any key that is on it.
func (p *leases) revoke(id clientv3.LeaseID) {
	p.revoking.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), revokeTimeout)
		defer cancel()
		_, _ = p.client.Revoke(clientv3.WithRequireLeader(ctx), id)
	})
}

// close revokes the shared leases. Those of one ticket may be a handle's.
func (p *leases) close() {
	for _, l := range p.common {
		if !l.spent() {
			p.revoke(l.id)
		}
	}
	p.streams.close()
	p.revoking.Wait()
}
