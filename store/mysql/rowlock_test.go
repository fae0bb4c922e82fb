//go:build unix

package mysql_test

import (
	"database/sql"
	"testing"
	"time"

	"github.com/dlock/dlock"
	"github.com/dlock/dlock/internal/testserver"
)

func testASlowTryOutlastsASweep(t *testing.T, server *testserver.MySQL) {
	c, err := dlock.Open(t.Context(), server.URL+"?strategy=rowlock&table=slow")
	must(t, err)
	defer c.Close()
	db, err := sql.Open("mysql", server.DSN)
	must(t, err)
	defer db.Close()
	session := func(statements ...string) *sql.Conn {
		conn, err := db.Conn(t.Context())
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		for _, statement := range statements {
			_, err := conn.ExecContext(t.Context(), statement)
			must(t, err)
		}
		return conn
	}

	// One locks the free name as a sweep does, and one holds up the search for its holder.
	sweep := session("INSERT INTO slow_names VALUES ('job', 9e18)", "BEGIN", "SELECT 1 FROM slow_names FOR UPDATE")
	delay := session("LOCK TABLES slow WRITE")
	tried := make(chan error, 1)
	go func() {
		_, err := c.TryLock(t.Context(), "job")
		tried <- err
	}()
	select {
	case err := <-tried:
		t.Fatalf("the try was not held up, and gave error %v", err)
	case <-time.After(1200 * time.Millisecond):
	}
	_, err = sweep.ExecContext(t.Context(), "COMMIT")
	must(t, err)
	_, err = delay.ExecContext(t.Context(), "UNLOCK TABLES")
	must(t, err)

	must(t, <-tried)
}
