//go:build unix

// Fencing freezes a process between its read and its write, until its lock has
// passed on. Without the fence it then wipes out a deposit, and with it the
// database refuses the write.
//
//	go run ./examples/fencing [STORE-URL]
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"syscall"
	"time"

	_ "modernc.org/sqlite"

	"github.com/dlock/dlock"
	"github.com/dlock/dlock/examples/internal/demo"
	"github.com/dlock/dlock/fence"
)

const account = "example/account"

func main() { demo.Main(direct, slowWriter) }

// deposit reads the balance, calls pause, and writes the new balance.
func deposit(ctx context.Context, d *demo.Demo, db *sql.DB, fenced bool, amount int, pause func()) error {
	return d.Locks.Do(ctx, account, func(ctx context.Context) error {
		// It pays no heed to ctx, like a process that was paused just after it looked.
		token := dlock.FromContext(ctx, account).Token()
		transact := func(statement string, args ...any) (balance int, err error) {
			tx, err := db.Begin()
			if err != nil {
				return 0, err
			}
			defer func() { _ = tx.Rollback() }()
			if fenced {
				if err := fence.Check(context.WithoutCancel(ctx), tx, fence.SQLite, account, token); err != nil {
					return 0, err
				}
			}
			if err := tx.QueryRow(statement, args...).Scan(&balance); err != nil {
				return 0, err
			}
			return balance, tx.Commit()
		}

		balance, err := transact("SELECT balance FROM account")
		if err != nil {
			return err
		}
		pause()
		_, err = transact("UPDATE account SET balance = ? RETURNING balance", balance+amount)
		return err
	}, dlock.TTL(3*time.Second))
}

func slowWriter(ctx context.Context, d *demo.Demo) error {
	db, err := open(d, d.Role)
	if err != nil {
		return err
	}
	defer db.Close()
	err = deposit(ctx, d, db, d.Role == "with", 1, func() {
		fmt.Println("A reads the balance, to add 1, and is frozen")
		demo.AwaitCue()
	})
	switch {
	case errors.Is(err, fence.ErrStale):
		fmt.Println("A resumes, and its write is refused")
	case errors.Is(err, dlock.ErrLost):
		fmt.Println("A resumes and writes, and learns too late that it lost the lock")
	default:
		return err
	}
	return nil
}

func direct(ctx context.Context, d *demo.Demo) error {
	return errors.Join(round(ctx, d, "without"), round(ctx, d, "with"))
}

func round(ctx context.Context, d *demo.Demo, role string) error {
	db, err := open(d, role)
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.ExecContext(ctx, "CREATE TABLE account AS SELECT 0 AS balance")
	if err := errors.Join(err, fence.Setup(ctx, db, fence.SQLite)); err != nil {
		return err
	}

	fmt.Println(role, "the fence:")
	a, err := d.Start(ctx, role)
	if err != nil {
		return err
	}
	if err := errors.Join(relay(a), a.Process.Signal(syscall.SIGSTOP)); err != nil {
		return err
	}
	if err := deposit(ctx, d, db, role == "with", 100, func() {}); err != nil {
		return err
	}
	fmt.Println("  B gets the lock when A's lease runs out, and adds 100")
	a.Cue()
	if err := errors.Join(a.Process.Signal(syscall.SIGCONT), relay(a)); err != nil {
		return err
	}

	var balance int
	if err := db.QueryRowContext(ctx, "SELECT balance FROM account").Scan(&balance); err != nil {
		return err
	}
	fmt.Println("  the balance is", balance)
	return nil
}

func relay(w *demo.Worker) error {
	line, err := w.Hear()
	if err == nil {
		fmt.Println(" ", line)
	}
	return err
}

func open(d *demo.Demo, role string) (*sql.DB, error) {
	return sql.Open("sqlite", filepath.Join(d.Dir, role+".db")+"?_pragma=busy_timeout(10000)")
}
