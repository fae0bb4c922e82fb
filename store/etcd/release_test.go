//go:build unix

package etcd_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/dlock/dlock"
	"github.com/dlock/dlock/internal/testserver"
)

func TestAnOldClusterIsNotStrict(t *testing.T) {
	t.Parallel()
	cluster := testserver.StartEtcd(t, 3)
	status, err := rawClient(t, cluster).Status(t.Context(), cluster.Members[0].Addr)
	must(t, err)
	if status.Version != "3.4.23" {
		t.Skipf("this needs Debian 12's etcd 3.4.23, and %s is on PATH", status.Version)
	}
	_, others := cluster.Leader(t)
	others[0].Kill()
	c := open(t, "etcd://"+cluster.Hosts())

	_, err = c.TryLock(t.Context(), "job", dlock.Require(dlock.Strict))

	fails(t, err, dlock.ErrUnsupported, "etcd 3.4.23 (fixed in 3.4.31 and 3.5.13) is not strict")
	hold(t, c, "job", dlock.Require(dlock.Fenced|dlock.Fair))
}

// To a leader that wakes from a stall, every lease looks expired.
func TestAStalledLeaderRevokesNoLiveLease(t *testing.T) {
	t.Parallel()
	const ttl = 10 * time.Second
	cluster := testserver.StartEtcd(t, 3, testserver.Recent)
	leader, others := cluster.Leader(t)
	url := "etcd://" + others[0].Addr + "," + others[1].Addr
	lease, rival := hold(t, open(t, url), "job", dlock.TTL(ttl)), open(t, url)
	// It revokes these first, and so comes to the lock's only when it has been deposed.
	raw := rawClient(t, cluster)
	for range 20 {
		_, err := raw.Grant(t.Context(), 5)
		must(t, err)
	}

	leader.Signal(syscall.SIGSTOP)
	outlives(t, lease, rival, "job", ttl+time.Second)
	leader.Signal(syscall.SIGCONT)

	outlives(t, lease, rival, "job", ttl)
}
