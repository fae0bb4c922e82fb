//go:build unix

package cli

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/dlock/dlock/internal/testserver"
)

// A person types at an interactive shell.
type person struct {
	t      *testing.T
	tty    *os.File
	output chan string
	unread string
}

func sitDown(t *testing.T, store string) *person {
	t.Helper()
	shell := exec.Command("bash", "--norc", "--noediting", "-i")
	shell.Env = append(os.Environ(), "DLOCK_STORE="+store, "PS1=prompt> ", "SHELL=/bin/sh", "HISTFILE=", "LC_ALL=C")
	tty, err := pty.StartWithSize(shell, &pty.Winsize{Rows: 24, Cols: 80})
	must(t, err)
	p := &person{t: t, tty: tty, output: make(chan string, 1000)}
	t.Cleanup(func() {
		_ = shell.Process.Kill()
		_ = shell.Wait()
		_ = tty.Close()
	})
	go func() {
		for buffer := make([]byte, 4096); ; {
			n, err := tty.Read(buffer)
			if err != nil {
				return
			}
			p.output <- string(buffer[:n])
		}
	}()
	p.types("stty -echo; echo $((6*7))\n", "42", "prompt> ")
	return p
}

// types sends keys, and waits until each of the texts has appeared.
func (p *person) types(keys string, texts ...string) {
	p.t.Helper()
	_, err := p.tty.WriteString(keys)
	must(p.t, err)
	for _, text := range texts {
		for !strings.Contains(p.unread, text) {
			select {
			case more := <-p.output:
				p.unread += more
			case <-time.After(time.Minute):
				p.t.Fatalf("after %q, %q never appeared in %q", keys, text, p.unread)
			}
		}
		_, p.unread, _ = strings.Cut(p.unread, text)
	}
}

func TestInteractiveCommands(t *testing.T) {
	const echo = `dlock run job -c 'echo ready; while read x; do echo got $x; done'`
	for name, line := range map[string]string{"alone": echo, "in a pipeline": "set -o pipefail; " + echo + " | cat"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := sitDown(t, newStore(t))
			p.types(line+"\n", "ready")
			p.types("one\n", "got one")
			p.types("\x1a", "Stopped", "prompt> ")
			p.types("fg\n", "dlock run")
			p.types("two\n", "got two")
			p.types("\x03", "prompt> ")
			p.types("echo status $?; dlock status job\n", "status 130", "is free")
		})
	}
}

func TestAScriptGetsTheTerminalBack(t *testing.T) {
	t.Parallel()
	p := sitDown(t, newStore(t))
	p.types(`sh -c 'dlock run job -- true; echo ready; read x; echo got $x'`+"\n", "ready")
	p.types("one\n", "got one")
}

func TestASuspendedJobLosesItsLock(t *testing.T) {
	t.Parallel()
	p := sitDown(t, "redis://"+testserver.StartRedis(t).Addr)
	p.types("dlock run --ttl 2 job -c 'echo ready; exec sleep 60'\n", "ready")
	p.types("\x1a", "Stopped", "prompt> ")
	p.types("dlock run job -- echo next\n", "next", "prompt> ")
	p.types("fg; echo status $?\n", "status 76")
}

func TestAPersonIsToldAndAsked(t *testing.T) {
	t.Parallel()
	p := sitDown(t, newStore(t))
	p.types("dlock acquire --owner first job\n", "dlock1_", "prompt> ")
	p.types("dlock run job -- true\n", `[0s] waiting for "job", held by first`, "held by first for ")
	p.types("\x03", "prompt> ")
	p.types("dlock break job\n", "first", "[y/N]")
	p.types("\n", "nothing was broken", "prompt> ")
	p.types("dlock break --now job\n", "still working", "[y/N]")
	p.types("Y\n", `broke "job"`, "prompt> ")
	p.types("dlock ls --watch\n", "no locks are in use", "no locks are in use")
	p.types("\x03", "prompt> ")
	p.types("env -u DLOCK_STORE XDG_STATE_HOME="+t.TempDir()+" dlock run job -- true\n", "this machine only", "prompt> ")
}
