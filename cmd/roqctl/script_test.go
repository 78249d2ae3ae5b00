package main

import (
	"errors"
	"os/exec"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/roq-go/roq/internal/testcluster"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"roqctl": main}) }

// TestScripts runs each script in testdata against a cluster of its own, of two hosts.
func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Deadline:            time.Now().Add(2 * time.Minute),
		Cmds:                map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "await": await},
		Setup: func(env *testscript.Env) error {
			cluster := testcluster.Start(t, testcluster.Options{Hosts: 2})
			env.Setenv("ROQ_GCM", cluster.GCM())
			env.Setenv("HOST0", cluster.Node(0).Name())
			env.Setenv("HOST1", cluster.Node(1).Name())
			env.Setenv("GORACE", "atexit_sleep_ms=0")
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
