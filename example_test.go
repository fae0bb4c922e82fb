package dlock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/dlock/dlock"
	_ "github.com/dlock/dlock/store/memory"
)

func open(url string) *dlock.Client {
	locks, err := dlock.Open(context.Background(), url)
	if err != nil {
		log.Fatal(err)
	}
	return locks
}

func Example() {
	ctx := context.Background()
	locks, err := dlock.Open(ctx, "memory://shop") // or redis://, postgres://, ...
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	err = locks.Do(ctx, "stock/42", func(ctx context.Context) error {
		fmt.Println("has a token:", dlock.FromContext(ctx, "stock/42").Token() > 0)
		return nil
	})
	fmt.Println("error:", err)
	// Output:
	// has a token: true
	// error: <nil>
}

func ExampleClient_TryLock() {
	ctx, locks := context.Background(), open("memory://try")
	defer locks.Close()

	lease, err := locks.TryLock(ctx, "report", dlock.Owner("web-3"))
	if err != nil {
		log.Fatal(err)
	}
	_, err = locks.TryLock(ctx, "report")
	if busy, ok := errors.AsType[*dlock.Error](err); ok && errors.Is(err, dlock.ErrBusy) {
		fmt.Println("left to", busy.Holder)
	}
	fmt.Println("unlock:", lease.Unlock(ctx))
	// Output:
	// left to web-3
	// unlock: <nil>
}

// A function that takes a lock can call another that takes the same one.
func ExampleClient_Do_reentry() {
	ctx, locks := context.Background(), open("memory://reentry")
	defer locks.Close()

	debit := func(ctx context.Context) error {
		return locks.Do(ctx, "account/7", func(context.Context) error {
			fmt.Println("debited")
			return nil
		})
	}
	fmt.Println("error:", locks.Do(ctx, "account/7", debit))
	// Output:
	// debited
	// error: <nil>
}

func ExampleClient_DoAll() {
	ctx, locks := context.Background(), open("memory://transfer")
	defer locks.Close()

	err := locks.DoAll(ctx, []string{"account/9", "account/7"}, func(context.Context) error {
		fmt.Println("transferred")
		return nil
	})
	fmt.Println("error:", err)
	// Output:
	// transferred
	// error: <nil>
}

func ExampleLimit() {
	ctx, locks := context.Background(), open("memory://limit")
	defer locks.Close()

	for range 3 {
		_, err := locks.TryLock(ctx, "exports", dlock.Limit(2))
		fmt.Println("busy:", errors.Is(err, dlock.ErrBusy))
	}
	// Output:
	// busy: false
	// busy: false
	// busy: true
}

func ExampleHoldAtLeast() {
	ctx, locks := context.Background(), open("memory://cron")
	defer locks.Close()

	for _, host := range []string{"web-1", "web-2"} {
		err := locks.Do(ctx, "nightly", func(context.Context) error {
			fmt.Println(host, "runs the job")
			return nil
		}, dlock.HoldAtLeast(time.Minute))
		if errors.Is(err, dlock.ErrBusy) {
			fmt.Println(host, "skips it")
		}
	}
	// Output:
	// web-1 runs the job
	// web-2 skips it
}

func ExampleLease_Detach() {
	ctx, locks := context.Background(), open("memory://pipeline")
	defer locks.Close()

	lease, err := locks.Lock(ctx, "deploy", dlock.TTL(time.Hour))
	if err != nil {
		log.Fatal(err)
	}
	handle, err := lease.Detach()
	if err != nil {
		log.Fatal(err)
	}

	// Later, in any process that has the handle:
	lease, err = locks.Attach(ctx, handle)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("unlock:", lease.Unlock(ctx))
	// Output: unlock: <nil>
}
