//go:build unix

package supervise

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// A terminal lends the controlling terminal, if there is one, to the command's
// group, and makes the two groups one job in the eyes of the shell.
type terminal struct {
	file   *os.File // nil if there is none
	group  group
	wanted bool // the command gets the terminal whenever dlock's group has it
	modes  *term.State
}

func openTerminal() *terminal {
	file, err := os.Open("/dev/tty")
	if err != nil {
		return &terminal{}
	}
	// Taking the terminal back is done from the background.
	signal.Ignore(syscall.SIGTTOU)
	t := &terminal{file: file}
	t.modes, _ = term.GetState(int(file.Fd()))
	// In a pipeline a neighbour may need it, so there the command has to ask.
	t.wanted = t.owner() == ours() && term.IsTerminal(0) && term.IsTerminal(1)
	return t
}

func ours() group {
	id, _ := unix.Getpgid(0)
	return group(id)
}

func (t *terminal) owner() group {
	id, _ := unix.IoctlGetInt(int(t.file.Fd()), unix.TIOCGPGRP)
	return group(int32(id))
}

// pass moves the terminal between two groups, if from has it.
func (t *terminal) pass(from, to group) bool {
	return t.file != nil && t.owner() == from && unix.IoctlSetPointerInt(int(t.file.Fd()), unix.TIOCSPGRP, int(to)) == nil
}

// stopped handles a stop of the command, and reports whether to continue it.
func (t *terminal) stopped(s syscall.Signal) bool {
	if t.file == nil || (s == syscall.SIGSTOP && t.owner() != t.group) {
		return false // no shell's doing
	}
	if s == syscall.SIGTTIN || s == syscall.SIGTTOU {
		if t.wanted = true; t.pass(ours(), t.group) {
			return true
		}
	}
	if session, _ := unix.Getsid(0); group(session) == ours() {
		return s == syscall.SIGTSTP // There is no shell to continue us.
	}
	t.pass(t.group, ours())
	// Go cannot give SIGTSTP its default action back.
	ours().signal(syscall.SIGSTOP)
	return false
}

func (t *terminal) resumed() {
	if t.wanted {
		t.pass(ours(), t.group)
	}
}

// close takes the terminal back. A command that was cut short may have left it raw.
func (t *terminal) close(cut bool) {
	if t.file == nil {
		return
	}
	// A command that failed to start took it for a group that we never learned of.
	if owner := t.owner(); t.wanted && (owner == t.group || !owner.signal(0)) && t.pass(owner, ours()) && cut && t.modes != nil {
		_ = term.Restore(int(t.file.Fd()), t.modes)
	}
	_ = t.file.Close()
}
