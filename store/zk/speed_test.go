//go:build unix

package zk_test

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	gozk "github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/dlock/dlock/internal/testserver"
)

func BenchmarkAgainstGoZookeeper(b *testing.B) {
	addr := testserver.StartZooKeeper(b, 1, testserver.Durable).Members[0].Addr
	type pair func(name string, work time.Duration) error
	contenders := []struct {
		name    string
		connect func(*testing.B) pair
	}{
		{"dlock", func(b *testing.B) pair {
			c := open(b, "zk://"+addr)
			return func(name string, work time.Duration) error {
				lease, err := c.Lock(b.Context(), name)
				if err != nil {
					return err
				}
				time.Sleep(work)
				return lease.Unlock(b.Context())
			}
		}},
		{"go-zookeeper", func(b *testing.B) pair {
			conn := plain(b, addr)
			return func(name string, work time.Duration) error {
				lock := gozk.NewLock(conn, "/peer/"+name, anybody)
				err := lock.Lock()
				time.Sleep(work)
				return errors.Join(err, lock.Unlock())
			}
		}},
	}
	for _, load := range []struct {
		name                    string
		clients, workers, names int
		work                    time.Duration
	}{{"spread", 1, 64, 64, 0}, {"solo", 1, 1, 1, 0}, {"hot", 8, 32, 1, time.Millisecond}} {
		for _, contender := range contenders {
			b.Run(load.name+"/"+contender.name, func(b *testing.B) {
				clients := make([]pair, load.clients)
				for i := range clients {
					clients[i] = contender.connect(b)
				}
				b.ResetTimer()
				var (
					done    atomic.Int64
					workers errgroup.Group
				)
				for i := range load.workers {
					workers.Go(func() (err error) {
						for name := fmt.Sprint(i % load.names); err == nil && done.Add(1) <= int64(b.N); {
							err = clients[i%load.clients](name, load.work)
						}
						return err
					})
				}
				must(b, workers.Wait())
			})
		}
	}
}
