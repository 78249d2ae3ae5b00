// Torture runs a real cluster under load and seeded faults, and checks what its clients saw.
// docs/contributing.md says how to use it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

// confinedVariable marks the copy of this program that runs inside the namespaces.
const confinedVariable = "TORTURE_CONFINED"

type options struct {
	roqd       string
	seed       uint64
	faults     int
	expectLoss bool
}

func main() {
	var o options
	flag.StringVar(&o.roqd, "roqd", "bin/roqd", "the roqd to run")
	flag.Uint64Var(&o.seed, "seed", 1, "chooses the faults")
	flag.IntVar(&o.faults, "faults", 30, "how many faults to inject")
	flag.BoolVar(&o.expectLoss, "expect-loss", false, "only isolate and kill the leader, and succeed if the checker reports loss")
	flag.Parse()
	log.SetFlags(log.Ltime | log.Lmicroseconds | log.LUTC)

	run := confine
	if os.Getenv(confinedVariable) != "" && os.Getpid() == 1 {
		run = o.runAndKeepEvidence
	}
	if err := run(); err != nil {
		log.Fatalf("FAILED: %v", err)
	}
}

// confine starts this program again in namespaces of its own. No firewall rule then touches the
// machine's network, and the kernel ends every roqd when the run ends, however it does.
func confine() error {
	unshare, err := exec.LookPath("unshare")
	if err != nil {
		return fmt.Errorf("a run needs Linux, with util-linux, iproute2 and nftables: %w", err)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	args := []string{"unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"}
	if os.Geteuid() != 0 {
		args = append(args, "--map-root-user")
	}
	if err := errors.Join(os.Setenv(confinedVariable, "1"), os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin")); err != nil {
		return err
	}
	return syscall.Exec(unshare, append(append(args, self), os.Args[1:]...), os.Environ())
}

func (o options) runAndKeepEvidence() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", fmt.Sprintf("roq-torture-%d-", o.seed))
	if err != nil {
		return err
	}
	err = o.run(ctx, dir)
	if err = errors.Join(err, unmountDisks(dir, err != nil)); err != nil {
		return fmt.Errorf("seed %d: %w\nthe data and logs are in %s", o.seed, err, dir)
	}
	log.Printf("seed %d passed", o.seed)
	return os.RemoveAll(dir)
}
