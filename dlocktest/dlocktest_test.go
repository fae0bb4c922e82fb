package dlocktest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dlock/dlock"
	"github.com/dlock/dlock/dlocktest"
)

func TestBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks := dlocktest.New(t)
		release := locks.Busy("job")
		locks.AssertNotHeld("job")
		if _, err := locks.Lock(t.Context(), "job", dlock.Wait(time.Hour)); !errors.Is(err, dlock.ErrBusy) {
			t.Fatalf("got %v, want ErrBusy", err)
		}

		release()
		if _, err := locks.TryLock(t.Context(), "job"); err != nil {
			t.Fatal(err)
		}
		locks.AssertHeld("job")
	})
}

func TestLose(t *testing.T) {
	locks := dlocktest.New(t)
	err := locks.Do(t.Context(), "job", func(ctx context.Context) error {
		locks.Lose("job")
		if ctx.Err() == nil {
			t.Error("the context is still live")
		}
		return nil
	})
	if !errors.Is(err, dlock.ErrLost) {
		t.Errorf("got %v, want ErrLost", err)
	}
}

func TestUnreachable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks := dlocktest.New(t)
		lease, err := locks.Lock(t.Context(), "held")
		if err != nil {
			t.Fatal(err)
		}
		restore := locks.Unreachable()
		if _, err := locks.TryLock(t.Context(), "job"); !errors.Is(err, dlock.ErrUnavailable) {
			t.Errorf("got %v, want ErrUnavailable", err)
		}
		<-lease.Context().Done()

		restore()
		restore()
		if _, err := locks.Lock(t.Context(), "held"); err != nil {
			t.Error(err)
		}
	})
}

type recorder struct {
	testing.TB
	failures []string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func TestAssertionsCanFail(t *testing.T) {
	r := &recorder{TB: t}
	locks := dlocktest.New(r)
	locks.AssertHeld("free")
	locks.Lose("free")
	locks.Busy("busy")
	locks.AssertHeld("busy")
	if _, err := locks.Lock(t.Context(), "held"); err != nil {
		t.Fatal(err)
	}
	locks.AssertNotHeld("held")

	want := []string{
		`"free" is not held by the code under test`,
		`"free" cannot be lost, since nobody holds it`,
		`"busy" is not held by the code under test`,
		`"held" is still held by the code under test`,
	}
	if !slices.Equal(r.failures, want) {
		t.Errorf("got %q, want %q", r.failures, want)
	}
}
