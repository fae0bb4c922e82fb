package etcd

import (
	"errors"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

func TestAKeepAliveCountsOnlyInItsOwnTerm(t *testing.T) {
	sent := time.Now()
	b := &beat{lease: &lease{ttl: 10 * time.Second}, sent: sent, term: 7}
	for called, want := range map[time.Time]time.Duration{
		sent.Add(-time.Second):             10 * time.Second,
		sent.Add(3 * time.Second):          7 * time.Second,
		sent.Round(0).Add(4 * time.Second): 6 * time.Second,
	} {
		if ttl, err := b.vouch(called, &pb.ResponseHeader{RaftTerm: 7}); ttl != want || err != nil {
			t.Errorf("got %v, %v, want %v", ttl, err, want)
		}
	}
	if ttl, err := b.vouch(sent, &pb.ResponseHeader{RaftTerm: 8}); ttl != 0 || !errors.Is(err, errElection) {
		t.Errorf("after an election, got %v, %v", ttl, err)
	}
}

func TestReleasesThatRevokeWhenDeposed(t *testing.T) {
	for version, want := range map[string]bool{
		"3.3.27": true, "3.4.30": true, "3.4.31": false, "3.5.12": true, "3.5.13": false, "3.6.0-rc.1": false, "4.0.0": false, "": false,
	} {
		if got := revokesWhenDeposed(version); got != want {
			t.Errorf("for %q got %v", version, got)
		}
	}
}
