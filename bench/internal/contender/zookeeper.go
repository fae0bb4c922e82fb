package contender

import (
	"context"
	"errors"
	"io"
	"log"

	"github.com/go-zookeeper/zk"
)

// ZooKeeperLock is the peer on ZooKeeper.
var ZooKeeperLock = Contender{Name: "go-zookeeper", Keeps: true, Open: func(_ context.Context, s Settings) (Client, error) {
	conn, _, err := zk.Connect([]string{s.Addr}, s.TTL, zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		return nil, err
	}
	anyone := zk.WorldACL(zk.PermAll)
	return peer{
		close: func() error { conn.Close(); return nil },
		lock: func(_ context.Context, name string) (unlocker, error) {
			lock := zk.NewLock(conn, "/peer/"+name, anyone)
			return func() error {
				err := lock.Unlock()
				if errors.Is(err, zk.ErrNoNode) {
					return ErrLost
				}
				return err
			}, lock.Lock()
		},
	}, nil
}}
