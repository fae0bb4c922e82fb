//go:build unix

package fence_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	_ "github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	_ "modernc.org/sqlite"

	"github.com/dlock/dlock/fence"
	"github.com/dlock/dlock/fence/goredisfence"
	"github.com/dlock/dlock/fence/pgxfence"
	"github.com/dlock/dlock/fence/redisfence"
)

var ctx = context.Background()

// A resource is one number, reached through one kind of client.
type resource interface {
	io.Closer
	get() (int, error)
	set(n int) error
	fencedSet(name string, token int64, n int) error
	reset(name string) error
}

// connect is given text, so that a child process can call it too.
func connect(client, address string) (resource, error) {
	switch client {
	case "pgx":
		pool, err := pgxpool.New(ctx, address)
		return pgxResource{pool}, err
	case "rueidis":
		c, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: strings.Split(address, ",")})
		return rueidisResource{c}, err
	case "go-redis":
		return goredisResource{redis.NewUniversalClient(&redis.UniversalOptions{Addrs: strings.Split(address, ",")})}, nil
	}
	db, err := sql.Open(strings.Replace(client, "postgres", "pgx", 1), address)
	return sqlResource{db, fence.Dialect(client)}, err
}

func update(n int) string { return fmt.Sprint("UPDATE counter SET n = ", n) }

type sqlResource struct {
	*sql.DB
	dialect fence.Dialect
}

func (r sqlResource) get() (n int, err error) {
	err = r.QueryRow("SELECT n FROM counter").Scan(&n)
	return n, err
}

func (r sqlResource) set(n int) error {
	_, err := r.Exec(update(n))
	return err
}

// It carries on after a failed check, as a careless caller would.
func (r sqlResource) fencedSet(name string, token int64, n int) error {
	tx, err := r.Begin()
	if err != nil {
		return err
	}
	checked := fence.Check(ctx, tx, r.dialect, name, token)
	_, err = tx.Exec(update(n))
	return errors.Join(checked, err, tx.Commit())
}

func (r sqlResource) reset(name string) error { return fence.Reset(ctx, r.DB, r.dialect, name) }

type pgxResource struct{ *pgxpool.Pool }

func (r pgxResource) Close() error { r.Pool.Close(); return nil }

func (r pgxResource) get() (n int, err error) {
	err = r.QueryRow(ctx, "SELECT n FROM counter").Scan(&n)
	return n, err
}

func (r pgxResource) set(n int) error {
	_, err := r.Exec(ctx, update(n))
	return err
}

func (r pgxResource) fencedSet(name string, token int64, n int) error {
	tx, err := r.BeginTx(ctx, pgx.TxOptions{})
	if err != nil {
		return err
	}
	checked := pgxfence.Check(ctx, tx, name, token)
	_, err = tx.Exec(ctx, update(n))
	return errors.Join(checked, err, tx.Commit(ctx))
}

func (r pgxResource) reset(name string) error { return pgxfence.Reset(ctx, r.Pool, name) }

const counter = "{n}"

type rueidisResource struct{ rueidis.Client }

func (r rueidisResource) Close() error { r.Client.Close(); return nil }

func (r rueidisResource) get() (int, error) {
	n, err := r.Do(ctx, r.B().Get().Key(counter).Build()).AsInt64()
	return int(n), err
}

func (r rueidisResource) set(n int) error {
	return r.Do(ctx, r.B().Set().Key(counter).Value(strconv.Itoa(n)).Build()).Error()
}

func (r rueidisResource) fencedSet(name string, token int64, n int) error {
	_, err := redisfence.Do(ctx, r.Client, name, token, "SET", counter, strconv.Itoa(n))
	return err
}

func (r rueidisResource) reset(name string) error { return redisfence.Reset(ctx, r.Client, name) }

type goredisResource struct{ redis.UniversalClient }

func (r goredisResource) get() (int, error) { return r.Get(ctx, counter).Int() }

func (r goredisResource) set(n int) error { return r.Set(ctx, counter, n, 0).Err() }

func (r goredisResource) fencedSet(name string, token int64, n int) error {
	return goredisfence.Do(ctx, r.UniversalClient, name, token, "SET", counter, strconv.Itoa(n)).Err()
}

func (r goredisResource) reset(name string) error {
	return goredisfence.Reset(ctx, r.UniversalClient, name)
}
