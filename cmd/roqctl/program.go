package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	// stderrKept is how much of the end of stderr goes into a job's error. It leaves room for the exit status.
	stderrKept = wire.MaxError - 128
	// pipeGrace is how long a finished command's own children may keep its output open.
	pipeGrace = 2 * time.Second
	// headSize is how much of a file Linux reads to decide how to run it.
	headSize = 256
)

var errCannotStart = errors.New("cannot start the command")

// program is the command that a worker runs for each job.
type program struct {
	queue, group string
	argv         []string
}

// run returns the command's stdout, or an error with its exit status and the end of its stderr.
func (p program) run(ctx context.Context, job *client.Job) ([]byte, error) {
	// Each job has its own copy of the values, so that none changes under it.
	dir, err := os.MkdirTemp("", "roq-values-")
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errCannotStart, err)
	}
	defer func() { _ = os.RemoveAll(dir) }() // A leftover directory is no reason to run the job again.
	if err := writeValues(dir, job.Values); err != nil {
		return nil, fmt.Errorf("%w: %w", errCannotStart, err)
	}

	stdout, stderr := &tail{limit: job.MaxResult}, &tail{limit: stderrKept}
	// The handler's context must not kill the command: a job that has begun is finished.
	cmd := exec.CommandContext(context.WithoutCancel(ctx), p.argv[0], p.argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(job.Payload), stdout, stderr
	cmd.Env = append(os.Environ(), "ROQ_QUEUE="+p.queue, "ROQ_GROUP="+p.group, "ROQ_VALUES="+dir,
		"ROQ_ATTEMPT="+strconv.Itoa(job.Attempt),
		"ROQ_KEY="+strings.ReplaceAll(string(job.Key), "\x00", `\0`)) // The environment cannot hold a NUL.
	cmd.SysProcAttr = ownProcessGroup() // The terminal's Ctrl-C must not reach the command.
	cmd.WaitDelay = pipeGrace
	if err := cmd.Start(); errors.Is(err, syscall.E2BIG) {
		return nil, fmt.Errorf("the key of %d bytes does not fit in the environment: %w", len(job.Key), err)
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", errCannotStart, err)
	}

	if err := cmd.Wait(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		if said := bytes.TrimSpace(bytes.ToValidUTF8(stderr.bytes(), []byte("?"))); len(said) > 0 {
			return nil, fmt.Errorf("%w: %s", err, said)
		}
		return nil, err
	}
	if stdout.total > int64(job.MaxResult) {
		return nil, fmt.Errorf("the command wrote %d bytes to stdout, and a result may have %d: write less there", stdout.total, job.MaxResult)
	}
	return stdout.bytes(), nil
}

func writeValues(dir string, values map[string][]byte) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	for name, value := range values {
		err = errors.Join(err, root.WriteFile(name, value, 0o600))
	}
	return errors.Join(err, root.Close())
}

// checkStartable finds the usual reasons why a command cannot be started, without running it.
func checkStartable(name string) error {
	path, err := exec.LookPath(name)
	if err != nil {
		return fmt.Errorf("%w: %w\nNo shell is used: for pipes and the like, write -- sh -c 'COMMAND'", errCannotStart, err)
	}
	head := readHead(path)
	line, _, _ := strings.Cut(head, "\n")
	after, isScript := strings.CutPrefix(line, "#!")
	words := strings.FieldsFunc(after, func(r rune) bool { return r == ' ' || r == '\t' })
	switch {
	case isScript && len(words) > 0:
		if _, err := exec.LookPath(words[0]); err != nil {
			return fmt.Errorf("%w: the #! line of %s: %w", errCannotStart, path, err)
		}
	case head != "" && !strings.Contains(head, "\x00"):
		return fmt.Errorf("%w: %s is a text without an interpreter: begin it with a line such as #!/bin/sh", errCannotStart, path)
	}
	return nil
}

// readHead returns the start of a file, or nothing: a program may be executable yet unreadable.
func readHead(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, headSize)) // After an error, the part that was read is enough.
	return string(head)
}

// tail is a writer that keeps the last limit bytes, and counts all.
type tail struct {
	limit int
	total int64
	kept  []byte
}

func (t *tail) Write(b []byte) (int, error) {
	t.total += int64(len(b))
	t.kept = append(t.kept, b...)
	if len(t.kept) > 2*t.limit {
		t.kept = append(t.kept[:0], t.bytes()...)
	}
	return len(b), nil
}

func (t *tail) bytes() []byte { return t.kept[max(len(t.kept)-t.limit, 0):] }
