// Package demo is the examples' plumbing: it reads the store's URL, and starts
// copies of the program as workers.
package demo

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"

	"github.com/dlock/dlock"
	_ "github.com/dlock/dlock/store/all" // so that any URL works
)

// A Demo is what each process of an example is given.
type Demo struct {
	Locks *dlock.Client
	Dir   string // a temporary directory that the processes share
	Role  string // what a worker was started with

	store   string
	workers []*Worker
}

// Main runs direct in the process that the user started, and work in each worker.
func Main(direct, work func(context.Context, *Demo) error) {
	log.SetFlags(0)
	d := &Demo{Dir: os.Getenv("DEMO_DIR"), Role: os.Getenv("DEMO_ROLE"), store: os.Getenv("DEMO_STORE")}
	var err error
	if d.Role == "" {
		err = d.direct(direct)
	} else {
		err = d.run(work)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func (d *Demo) direct(fn func(context.Context, *Demo) error) (err error) {
	if len(os.Args) > 2 || len(os.Args) == 2 && strings.HasPrefix(os.Args[1], "-") {
		return fmt.Errorf("usage: %s [STORE-URL]", filepath.Base(os.Args[0]))
	}
	if d.Dir, err = os.MkdirTemp("", "dlock-example"); err != nil {
		return err
	}
	defer func() {
		for _, w := range d.workers {
			_ = w.Process.Kill()
			_ = w.Wait()
		}
		_ = os.RemoveAll(d.Dir)
	}()
	d.store = "sqlite:///" + strings.TrimPrefix(filepath.ToSlash(d.Dir), "/") + "/locks.db"
	if len(os.Args) == 2 {
		d.store = os.Args[1]
	}
	if strings.HasPrefix(strings.ToLower(strings.TrimSpace(d.store)), "memory:") {
		return errors.New("this example runs several processes, and memory:// locks within one")
	}
	return d.run(fn)
}

func (d *Demo) run(fn func(context.Context, *Demo) error) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if d.Locks, err = dlock.Open(ctx, d.store); err != nil {
		return err
	}
	defer d.Locks.Close()
	return fn(ctx, d)
}

// A Worker is another process of this program.
type Worker struct {
	*exec.Cmd
	input  io.Closer
	output *bufio.Reader
}

// Start starts a worker, which is killed when the example ends.
func (d *Demo) Start(ctx context.Context, role string) (*Worker, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, program)
	cmd.Env = append(os.Environ(), "DEMO_DIR="+d.Dir, "DEMO_ROLE="+role, "DEMO_STORE="+d.store)
	cmd.Stderr = os.Stderr
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, cmd.Start()); err != nil {
		return nil, err
	}
	w := &Worker{cmd, input, bufio.NewReader(output)}
	d.workers = append(d.workers, w)
	return w, nil
}

// Hear waits for the next line that the worker prints.
func (w *Worker) Hear() (string, error) {
	line, err := w.output.ReadString('\n')
	if err != nil {
		return "", fmt.Errorf("a worker ended early: %w", err)
	}
	return strings.TrimSpace(line), nil
}

// Cue lets the worker return from AwaitCue.
func (w *Worker) Cue() { _ = w.input.Close() }

// AwaitCue blocks a worker until it is cued, or the example has ended.
func AwaitCue() { _, _ = io.Copy(io.Discard, os.Stdin) }
