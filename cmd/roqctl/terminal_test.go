package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/term"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// console is a roqctl on a real pseudo-terminal.
type console struct {
	t         *testing.T
	user, tty *os.File
	initial   *term.State
	unread    string
	interrupt func()
	exit      chan int
}

// startConsole puts stdout on the terminal too, unless pipe is given.
func startConsole(t *testing.T, cluster *testkit.Cluster, pipe *strings.Builder, args ...string) *console {
	t.Helper()
	user, tty, err := pty.Open()
	must(t, err)
	initial, err := term.GetState(int(tty.Fd()))
	must(t, err)
	ctx, interrupt := context.WithCancel(t.Context())
	c := &console{t: t, user: user, tty: tty, initial: initial, interrupt: interrupt, exit: make(chan int, 1)}
	cmd := exec.CommandContext(ctx, "roqctl", append(args, "--gcm", cluster.GCM())...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	if pipe != nil {
		cmd.Stdout = pipe
	}
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 20 * time.Second
	must(t, cmd.Start())
	// Closing the terminal ends a read that waits in vain.
	watchdog := time.AfterFunc(time.Minute, func() { interrupt(); _ = tty.Close() })
	go func() {
		_ = cmd.Wait() // the exit code tells
		c.exit <- cmd.ProcessState.ExitCode()
		close(c.exit)
	}()
	t.Cleanup(func() {
		<-c.exit
		watchdog.Stop()
		must(t, errors.Join(tty.Close(), user.Close()))
	})
	return c
}

// expect reads up to and including want.
func (c *console) expect(want string) {
	c.t.Helper()
	for chunk := make([]byte, 4096); !strings.Contains(c.unread, want); {
		n, err := c.user.Read(chunk)
		c.unread += string(chunk[:n])
		if err != nil {
			c.t.Fatalf("no %q in %q: %v", want, c.unread, err)
		}
	}
	_, c.unread, _ = strings.Cut(c.unread, want)
}

func (c *console) expectExit(want int) {
	c.t.Helper()
	if got := <-c.exit; got != want {
		c.t.Errorf("got exit code %d, want %d", got, want)
	}
}

func TestSubEscapesOnlyForATerminal(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{})
	must(t, cluster.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q"}))
	var piped strings.Builder
	text := startConsole(t, cluster, nil, "sub", "q", "-n1")
	json := startConsole(t, cluster, nil, "sub", "q", "-n1", "--json")
	pipe := startConsole(t, cluster, &piped, "sub", "q", "-n1")
	for _, c := range []*console{text, json, pipe} {
		c.expect("subscribed")
	}
	const payload = "é\x1b[2J\a\r\n\x7f\u009b\x9b\xff\u202e\ufffd"
	p, err := cluster.Client().Publisher(t.Context(), "q")
	must(t, err)
	must(t, errors.Join(p.Publish(t.Context(), []byte("k\x1b\x7f\u009b"), []byte(payload)), p.Close()))
	text.expect(`é\x1b[2J\x07\r\n\x7f\u009b\x9b\xff\u202e` + "\ufffd\r\n")
	json.expect(`{"key":"k\u001b\u007f\u009b",`)
	pipe.expectExit(exitDone)
	if piped.String() != payload+"\n" {
		t.Errorf("the pipe got %q", &piped)
	}
}

func TestTopOutlastsAnOutageAndRestoresTheTerminal(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"q", "\x03"} {
		t.Run(fmt.Sprintf("%q", key), func(t *testing.T) {
			t.Parallel()
			cluster := testkit.Start(t, testkit.Options{})
			c := startConsole(t, cluster, nil, "top")
			c.expect(enterScreen)
			c.expect("1 host, 0 queues")
			cluster.Node(0).Stop()
			c.expect("DISCONNECTED")
			cluster.Node(0).Start()
			c.expect("1 host, 0 queues")
			_, err := c.user.WriteString(key)
			must(t, err)
			c.expect(leaveScreen)
			c.expectExit(exitDone)
			if now, err := term.GetState(int(c.tty.Fd())); err != nil || !reflect.DeepEqual(now, c.initial) {
				t.Errorf("after %q the terminal is %v, want %v; error %v", key, now, c.initial, err)
			}
		})
	}
}

func TestDeadRetryAsksOnlyAtATerminal(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{})
	must(t, cluster.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q", Storage: &client.Storage{}}))
	must(t, cluster.Client().CreateGroup(t.Context(), client.GroupConfig{Queue: "q", Name: "g"}))
	c := startConsole(t, cluster, nil, "group", "dead", "retry", "q", "g")
	c.expect("this retries all dead jobs of group g")
	_, err := c.user.WriteString("n\n")
	must(t, err)
	c.expect("nothing was changed")
	c.expectExit(exitFailed)
	startConsole(t, cluster, new(strings.Builder), "group", "dead", "retry", "q", "g").expectExit(exitDone)
}

func TestInterruptedBenchRemovesItsQueue(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{})
	c := startConsole(t, cluster, nil, "bench", "--rate", "100", "--duration", "1d")
	c.expect("]   0%")
	c.interrupt()
	c.expect("did not finish")
	c.expectExit(exitFailed)
	if queues, err := cluster.Client().Queues(t.Context()); err != nil || len(queues) > 0 {
		t.Errorf("got queues %v and error %v", queues, err)
	}
}
