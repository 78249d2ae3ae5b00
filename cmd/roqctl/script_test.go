package main

import (
	"errors"
	"flag"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/roq-go/roq/internal/security/pki"
	"github.com/roq-go/roq/internal/testkit"
)

func TestMain(m *testing.M) {
	if os.Args[0] == guardName {
		main()
	}
	_ = flag.Set("test.parallel", "8") // The scripts mostly wait for other processes. The flag exists.
	testscript.Main(m, map[string]func(){"roqctl": main})
}

func TestScripts(t *testing.T) {
	t.Parallel()
	runScripts(t, "testdata", false)
}

// TestSecuredScripts have the admin's credentials in $ADMIN, and none in $ROQ_CREDENTIALS.
func TestSecuredScripts(t *testing.T) {
	t.Parallel()
	runScripts(t, "testdata/secured", true)
}

// runScripts runs each script in dir against a cluster of its own, of two hosts.
func runScripts(t *testing.T, dir string, secure bool) {
	t.Helper()
	testscript.Run(t, testscript.Params{
		Dir:                 dir,
		RequireExplicitExec: true,
		Deadline:            time.Now().Add(8 * time.Minute), // All scripts share it, and the race detector slows each.
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": exits, "await": await, "eventually": eventually, "listen-udp": listenUDP, "datagrams": datagrams, "damage": damage,
			"stop-hosts": stopHosts,
		},
		Condition: func(name string) (bool, error) { return name == "long" && os.Getenv("ROQ_TEST_LONG") != "", nil },
		Setup: func(env *testscript.Env) error {
			cluster := testkit.Start(t, testkit.Options{Hosts: 2, Secure: secure})
			if secure {
				env.Setenv("ADMIN", filepath.Join(cluster.SecurityDir(), pki.AdminFile))
			}
			env.Setenv("ROQ_GCM", cluster.GCM())
			env.Setenv("HOST0", cluster.Node(0).Name())
			env.Setenv("HOST1", cluster.Node(1).Name())
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			env.Setenv("GOGC", "400") // Most runs of roqctl then end before their first collection.
			env.Values[hosts{}] = cluster
			env.Values[receiver{}] = new(net.Conn)
			return nil
		},
	})
}

// exits is "exits CODE PROGRAM ARGS...": an exec that must fail with that exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

// await is "await PATTERN FILE": a grep that waits for a program in the background to write.
func await(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	poll, deadline := time.Tick(5*time.Millisecond), time.After(20*time.Second)
	for !pattern.MatchString(ts.ReadFile(args[1])) {
		select {
		case <-poll:
		case <-deadline:
			ts.Fatalf("no match for %q in:\n%s", args[0], ts.ReadFile(args[1]))
		}
	}
}

// eventually is "eventually PATTERN PROGRAM ARGS...": an exec that is repeated until its stdout matches.
func eventually(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	poll, deadline := time.Tick(250*time.Millisecond), time.After(20*time.Second)
	for ts.Exec(args[1], args[2:]...) != nil || !pattern.MatchString(ts.ReadFile("stdout")) {
		select {
		case <-poll:
		case <-deadline:
			ts.Fatalf("no match for %q", args[0])
		}
	}
}

// receiver is the key of a script's UDP socket.
type receiver struct{}

// listenUDP is "listen-udp": it opens a loopback socket, and puts its address in $UDP.
func listenUDP(ts *testscript.TestScript, _ bool, _ []string) {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	ts.Check(err)
	ts.Defer(func() { ts.Check(conn.Close()) })
	*ts.Value(receiver{}).(*net.Conn) = conn
	ts.Setenv("UDP", conn.LocalAddr().String())
}

// datagrams is "datagrams TEXT...": those must be the next ones at $UDP.
func datagrams(ts *testscript.TestScript, _ bool, args []string) {
	conn := *ts.Value(receiver{}).(*net.Conn)
	ts.Check(conn.SetReadDeadline(time.Now().Add(20 * time.Second)))
	buffer := make([]byte, 1<<16)
	for _, want := range args {
		n, err := conn.Read(buffer)
		ts.Check(err)
		if got := string(buffer[:n]); got != want {
			ts.Fatalf("got the datagram %q, want %q", got, want)
		}
	}
}

// hosts is the key of a script's cluster.
type hosts struct{}

// stopHosts is "stop-hosts": it shuts the cluster down.
func stopHosts(ts *testscript.TestScript, _ bool, _ []string) {
	for i := range 2 {
		ts.Value(hosts{}).(*testkit.Cluster).Node(i).Stop()
	}
}

// damage is "damage TEXT": it restarts the hosts, with the stored message that holds the text damaged.
func damage(ts *testscript.TestScript, _ bool, args []string) {
	for i := range 2 {
		n := ts.Value(hosts{}).(*testkit.Cluster).Node(i)
		n.Stop()
		paths, err := filepath.Glob(filepath.Join(n.Options().DataDir, "queues", "*", "*", "*.seg"))
		ts.Check(err)
		for _, path := range paths {
			ts.Check(os.WriteFile(path, []byte(strings.Replace(ts.ReadFile(path), args[0], strings.ToUpper(args[0]), 1)), 0o600))
		}
		n.Start()
	}
}
