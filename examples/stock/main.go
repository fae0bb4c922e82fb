// Stock has four processes sell from one stock count, first without a lock and
// then with one.
//
//	go run ./examples/stock [STORE-URL]
package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/dlock/dlock/examples/internal/demo"
)

const stock, shops = 40, 4

func main() { demo.Main(direct, shop) }

// shop sells until nothing is left, and prints how many it sold.
func shop(ctx context.Context, d *demo.Demo) error {
	fmt.Println("open")
	demo.AwaitCue()

	sold, soldOut := 0, false
	sell := func(context.Context) error {
		left, err := read(d)
		if soldOut = left == 0; err != nil || soldOut {
			return err
		}
		time.Sleep(10 * time.Millisecond) // The customer pays.
		sold++
		return write(d, left-1)
	}
	for !soldOut {
		var err error
		if d.Role == "with" {
			err = d.Locks.Do(ctx, "example/stock", sell)
		} else {
			err = sell(ctx)
		}
		if err != nil {
			return err
		}
	}
	fmt.Println(sold)
	return nil
}

func direct(ctx context.Context, d *demo.Demo) error {
	for _, role := range []string{"without", "with"} {
		if err := write(d, stock); err != nil {
			return err
		}
		var workers []*demo.Worker
		for range shops {
			w, err := d.Start(ctx, role)
			if err == nil {
				_, err = w.Hear()
			}
			if err != nil {
				return err
			}
			workers = append(workers, w)
		}
		for _, w := range workers {
			w.Cue()
		}
		total := 0
		for _, w := range workers {
			line, err := w.Hear()
			if err != nil {
				return err
			}
			sold, _ := strconv.Atoi(line)
			total += sold
		}
		fmt.Printf("%s the lock, %d shops sold %d of %d\n", role, shops, total, stock)
	}
	return nil
}

func read(d *demo.Demo) (int, error) {
	text, err := os.ReadFile(filepath.Join(d.Dir, "stock"))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(text))
}

// write replaces the file whole, so that a reader never sees half of it.
func write(d *demo.Demo, left int) error {
	draft := filepath.Join(d.Dir, strconv.Itoa(os.Getpid()))
	if err := os.WriteFile(draft, []byte(strconv.Itoa(left)), 0o600); err != nil {
		return err
	}
	return os.Rename(draft, filepath.Join(d.Dir, "stock"))
}
