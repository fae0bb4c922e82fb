//go:build unix

package fence_test

import (
	"errors"
	"math"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/dlock/dlock"
	"github.com/dlock/dlock/fence"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, client, address string) resource {
	t.Helper()
	r, err := connect(client, address)
	must(t, err)
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func wantValue(t *testing.T, r resource, want int) {
	t.Helper()
	if got, err := r.get(); err != nil || got != want {
		t.Fatalf("the counter is %d (%v), want %d", got, err, want)
	}
}

// write checks the outcome of a fenced write, and that only nil changed the data.
func write(t *testing.T, r resource, name string, token int64, want error) {
	t.Helper()
	must(t, r.set(0))
	if err := r.fencedSet(name, token, 1); !errors.Is(err, want) {
		t.Fatalf("%.40q with token %d: got %v, want %v", name, token, err, want)
	}
	if want == nil {
		wantValue(t, r, 1)
	} else {
		wantValue(t, r, 0)
	}
}

// testRules runs what must hold for every client and database.
func testRules(t *testing.T, client, address string) {
	r := open(t, client, address)
	name := "{n}" + t.Name()

	t.Run("order and reset", func(t *testing.T) {
		for _, token := range []int64{2, 9, 10, 1<<53 + 1, math.MaxInt64} {
			write(t, r, name, token, nil)
			write(t, r, name, token, nil)
			write(t, r, name, token-1, fence.ErrStale)
		}
		write(t, r, name+"2", 2, nil)
		must(t, r.reset(name))
		must(t, r.reset(name))
		write(t, r, name, 1, nil)
		write(t, r, name+"2", 1, fence.ErrStale)
	})
	t.Run("names are bytes", func(t *testing.T) {
		long := strings.Repeat("x", 1023-len(name))
		for i, suffix := range []string{"e", "E", "é", "e ", "e%", "e_", `'"\`, "{e}", "库存", "😀", "😁", long + "a", long + "b"} {
			write(t, r, name+suffix, int64(100-i), nil)
			write(t, r, name+suffix, int64(99-i), fence.ErrStale)
		}
	})
	t.Run("bad input", func(t *testing.T) {
		write(t, r, name, 0, dlock.ErrInvalid)
		write(t, r, name, -1, dlock.ErrInvalid)
		for _, bad := range []string{"", " ", "{n}\x00", "{n}\xff", "{n}" + strings.Repeat("x", 1022)} {
			write(t, r, bad, 1, dlock.ErrInvalid)
			if err := r.reset(bad); !errors.Is(err, dlock.ErrInvalid) {
				t.Errorf("Reset(%.40q) = %v", bad, err)
			}
		}
	})
	t.Run("the highest of racing first uses wins", func(t *testing.T) {
		for round := range 5 {
			var writers sync.WaitGroup
			fresh := name + strings.Repeat("!", round+1)
			for token := range 8 {
				writers.Go(func() {
					if err := r.fencedSet(fresh, int64(token+1), token+1); err != nil && !errors.Is(err, fence.ErrStale) {
						t.Error(err)
					}
				})
			}
			writers.Wait()
			wantValue(t, r, 8)
		}
	})
}

func TestLinksNoClient(t *testing.T) {
	output, err := exec.Command("go", "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}", ".").Output()
	if err != nil || strings.TrimSpace(string(output)) != "" {
		t.Errorf("package fence links other modules: %s %v", output, err)
	}
}
