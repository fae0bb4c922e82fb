// Leader has three processes stand for one leadership. The first leader is
// killed and the second stops cleanly, and each time the next takes over.
//
//	go run ./examples/leader [STORE-URL]
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/dlock/dlock"
	"github.com/dlock/dlock/examples/internal/demo"
)

func main() { demo.Main(direct, candidate) }

// candidate leads whenever it can, until it is told to stop.
func candidate(ctx context.Context, d *demo.Demo) error {
	ctx, stop := context.WithCancel(ctx)
	go func() {
		demo.AwaitCue()
		stop()
	}()
	err := d.Locks.Lead(ctx, "example/leader", func(ctx context.Context) error {
		fmt.Println(dlock.FromContext(ctx, "example/leader").Token())
		<-ctx.Done() // A real leader works until then.
		return nil
	}, dlock.Owner(d.Role), dlock.TTL(3*time.Second))
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func direct(ctx context.Context, d *demo.Demo) error {
	type term struct {
		*demo.Worker
		name, token string
		err         error
	}
	names := []string{"ann", "bob", "cat"}
	terms := make(chan term, len(names))
	for _, name := range names {
		w, err := d.Start(ctx, name)
		if err != nil {
			return err
		}
		go func() {
			token, err := w.Hear()
			terms <- term{w, name, token, err}
		}()
	}

	for i := range names {
		vacant := time.Now()
		leader := <-terms
		if leader.err != nil {
			return leader.err
		}
		fmt.Printf("%s leads with token %s, after %v\n", leader.name, leader.token, time.Since(vacant).Round(time.Millisecond))
		time.Sleep(500 * time.Millisecond)
		if i == 0 {
			fmt.Println(leader.name, "is killed, so its lease has to run out")
			if err := leader.Process.Kill(); err != nil {
				return err
			}
			continue
		}
		fmt.Println(leader.name, "stops cleanly")
		leader.Cue()
		if i == len(names)-1 {
			return leader.Wait()
		}
	}
	return nil
}
