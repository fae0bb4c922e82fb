package mysql

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"strings"
)

// A conn runs scripts: statements with a semicolon and a line break between them.
type conn struct {
	*sql.Conn
	merge bool // it takes a whole script in one round trip
}

// Without plainly, completion_type could start another transaction at the end of
// each. On a user's pool, that would take in their writes and never commit them.
const (
	plainly  = " AND NO CHAIN NO RELEASE"
	commit   = "COMMIT" + plainly
	rollback = "ROLLBACK" + plainly
)

// A scanner reads one row.
type scanner func(*sql.Rows) error

func into(variables ...any) scanner {
	return func(found *sql.Rows) error { return found.Scan(variables...) }
}

func appendTo[T string | int64](list *[]T) scanner {
	return func(found *sql.Rows) error {
		var value T
		err := found.Scan(&value)
		*list = append(*list, value)
		return err
	}
}

func script(statements ...string) string { return strings.Join(statements, ";\n") }

// run takes a scanner for each statement that returns rows.
func (c *conn) run(ctx context.Context, script string, scanners ...scanner) error {
	parts := []string{script}
	if !c.merge {
		parts = strings.Split(script, ";\n")
	}
	for _, part := range parts {
		found, err := c.QueryContext(ctx, part)
		if err != nil {
			return err
		}
		if scanners, err = scanAll(found, scanners); err != nil {
			return err
		}
	}
	return nil
}

func scanAll(found *sql.Rows, scanners []scanner) (unused []scanner, err error) {
	defer found.Close()
	for more := true; more; more = found.NextResultSet() {
		if columns, _ := found.Columns(); len(columns) == 0 || len(scanners) == 0 {
			continue
		}
		for found.Next() {
			if err := scanners[0](found); err != nil {
				return nil, err
			}
		}
		scanners = scanners[1:]
	}
	if err := found.Err(); err != nil {
		return nil, err
	}
	return scanners, found.Close()
}

// discard closes the connection, rather than give it back to the pool.
func (c *conn) discard() {
	_ = c.Raw(func(any) error { return sqldriver.ErrBadConn })
}

func (db *database) conn(ctx context.Context) (*conn, error) {
	c, err := db.pool.Conn(ctx)
	return &conn{c, db.owned}, classify(err)
}

// borrow lends a connection to fn. An error may have left it in a transaction.
func (db *database) borrow(ctx context.Context, fn func(*conn) error) error {
	c, err := db.conn(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if err = fn(c); err != nil {
		c.discard()
	}
	return classify(err)
}

// pastDeadlocks repeats fn while the server picks it as the victim of a deadlock.
func pastDeadlocks(fn func() error) error {
	for {
		if err := fn(); code(err) != errDeadlock {
			return err
		}
	}
}

// transact is borrow, repeated past deadlocks.
func (db *database) transact(ctx context.Context, fn func(*conn) error) error {
	return pastDeadlocks(func() error { return db.borrow(ctx, fn) })
}

// read runs a query. The commit is for a pool that has autocommit off.
func (db *database) read(ctx context.Context, query string, scan scanner) error {
	return db.borrow(ctx, func(c *conn) error { return c.run(ctx, script(query, commit), scan) })
}
