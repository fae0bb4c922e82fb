//go:build unix

package etcd_test

import (
	"context"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/dlock/dlock"
	"github.com/dlock/dlock/internal/testserver"
	_ "github.com/dlock/dlock/store/etcd"
)

// patience bounds whatever should happen soon, generously enough for a busy machine.
const patience = 20 * time.Second

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func rawClient(t testing.TB, cluster *testserver.Quorum, options ...grpc.DialOption) *clientv3.Client {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: cluster.Addrs(), Logger: zap.NewNop(), DialOptions: options})
	must(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func open(t testing.TB, url string, defaults ...dlock.Option) *dlock.Client {
	t.Helper()
	c, err := dlock.Open(context.Background(), url, defaults...)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func keys(t testing.TB, raw *clientv3.Client, prefix string) []*mvccpb.KeyValue {
	t.Helper()
	response, err := raw.Get(t.Context(), prefix, clientv3.WithPrefix(), clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend))
	must(t, err)
	return response.Kvs
}

func leases(t testing.TB, raw *clientv3.Client) []clientv3.LeaseStatus {
	t.Helper()
	response, err := raw.Leases(t.Context())
	must(t, err)
	return response.Leases
}
