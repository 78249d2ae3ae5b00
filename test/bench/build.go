package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/roq-go/roq/internal/testkit"
)

// Paths are from the root of the checkout.
const (
	moduleDir = "test/bench"
	// workDir holds the programs and their data. The system's temporary directory is often in memory.
	workDir = ".tools/bench"
)

func buildGoPrograms(s *testkit.Scope) {
	if _, err := os.Stat(moduleDir); err != nil {
		s.Fatalf("run \"make bench\" at the root of the checkout: %w", err)
	}
	into, err := filepath.Abs(workDir)
	s.Must(err)
	fmt.Fprintln(os.Stderr, "building roqd and its peers into", workDir)
	s.Must(compile(s.Context(), "go", "build", "-o", into+"/", "./cmd/roqd"))
	s.Must(compile(s.Context(), "go", "-C", moduleDir, "build", "-buildvcs=false", "-o", into+"/", "./relay", "github.com/nats-io/nats-server/v2"))
}

func buildProxy(ctx context.Context) error {
	err := compile(ctx, "cc", "-O2", "-o", filepath.Join(workDir, "zmqproxy"), filepath.Join(moduleDir, "testdata/zmqproxy.c"), "-lzmq")
	if err != nil {
		return fmt.Errorf("install a C compiler and libzmq's headers (on Debian: gcc libc6-dev libzmq3-dev): %w", err)
	}
	return nil
}

func compile(ctx context.Context, compiler string, args ...string) error {
	cmd := exec.CommandContext(ctx, compiler, args...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w\n%s", cmd, err, out)
	}
	return nil
}

// inMemory reports whether dir is known to be where an fsync costs nothing.
func inMemory(dir string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(dir, &fs) == nil && fs.Type == unix.TMPFS_MAGIC
}
