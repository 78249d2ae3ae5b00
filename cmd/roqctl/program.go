package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/units"
)

const (
	// stderrKept is how much of the end of stderr goes into a job's error. It leaves room for the exit status.
	stderrKept = wire.MaxError - 128
	// pipeGrace is how long a finished command's own children may keep its output open.
	pipeGrace = 2 * time.Second
	// headSize is how much of a file Linux reads to decide how to run it.
	headSize = 256
	// exitPermanent is the exit code with which a command fails its job for good: EX_DATAERR of sysexits.h.
	exitPermanent = 65
	// headerPrefix starts the name of each variable that holds a header.
	headerPrefix = "ROQ_HEADER_"
)

var errCannotStart = errors.New("cannot start the command")

// program is the command that a worker runs for each job.
type program struct {
	queue, group string
	argv         []string
	// timeout bounds an attempt, unless it is 0.
	timeout time.Duration
	guard   *guard
}

// run returns the command's stdout, or an error with its exit status and the end of its stderr. It kills
// the command when ctx ends.
func (p program) run(ctx context.Context, job *client.Job) ([]byte, error) {
	dir := filepath.Join(os.TempDir(), "roq-job-"+rand.Text())
	if err := p.guard.tell(dir, notStartedYet); err != nil {
		return nil, fmt.Errorf("%w: %w", errCannotStart, err)
	}
	defer func() {
		_ = os.RemoveAll(dir)              // A leftover directory is no reason to run the job again.
		_ = p.guard.tell(dir, attemptOver) // The next job reports a guard that has ended.
	}()
	stdin, err := writeInput(dir, job)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errCannotStart, err)
	}
	defer stdin.Close()
	if p.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, p.timeout, fmt.Errorf("it ran past --timeout %s", units.FormatDuration(p.timeout)))
		defer cancel()
	}

	stdout, stderr := &tail{limit: job.MaxResult}, &tail{limit: stderrKept}
	cmd := p.command(ctx, job, dir)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stderr
	switch err := cmd.Start(); {
	case errors.Is(err, syscall.E2BIG):
		return nil, fmt.Errorf("the key of %d bytes does not fit in the environment: %w", len(job.Key), err)
	case err != nil && ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, fmt.Errorf("%w: %w", errCannotStart, err)
	}
	_ = p.guard.tell(dir, cmd.Process.Pid) // The next job reports a guard that has ended.

	err = cmd.Wait()
	switch {
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		err = describeExit(ctx, cmd.ProcessState, err, stderr.bytes())
	case stdout.total > int64(job.MaxResult):
		err = fmt.Errorf("the command wrote %d bytes to stdout, and a result may have %d: write less there", stdout.total, job.MaxResult)
	default:
		return stdout.bytes(), nil
	}
	// Nothing of a failed attempt may run beside the next one.
	return nil, errors.Join(err, killProcessGroup(cmd.Process.Pid))
}

func (p program) command(ctx context.Context, job *client.Job, dir string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, p.argv[0], p.argv[1:]...)
	cmd.Env = append(withHeaders(os.Environ(), job.Headers()), "ROQ_QUEUE="+p.queue, "ROQ_GROUP="+p.group, valuesEntry(dir),
		"ROQ_ATTEMPT="+strconv.Itoa(job.Attempt), "ROQ_MESSAGE_ID="+job.ID(),
		"ROQ_KEY="+strings.ReplaceAll(string(job.Key), "\x00", `\0`)) // The environment cannot hold a NUL.
	cmd.SysProcAttr = ownProcessGroup() // The terminal's Ctrl-C must not reach the command.
	cmd.Cancel = func() error { return killProcessGroup(cmd.Process.Pid) }
	cmd.WaitDelay = pipeGrace
	return cmd
}

// withHeaders puts a job's headers in the place of any that env has, as it does if this worker was itself
// started by a job.
func withHeaders(env []string, headers client.Headers) []string {
	env = slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, headerPrefix) })
	// Of two entries with one name, a command gets the later.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(headers))) {
		env = append(env, headerPrefix+strings.Map(variableRune, name)+"="+headers[name])
	}
	all := []byte("{}")
	if len(headers) > 0 {
		all, _ = json.Marshal(headers) // A map of strings always has a JSON.
	}
	return append(env, "ROQ_HEADERS="+string(all))
}

// variableRune maps a character of a header's name, which is ASCII, to one that a shell's variable can hold.
func variableRune(r rune) rune {
	if unicode.IsLetter(r) || unicode.IsDigit(r) {
		return unicode.ToUpper(r)
	}
	return '_'
}

// describeExit turns the error of a command that has ended into that of its job.
func describeExit(ctx context.Context, state *os.ProcessState, err error, stderr []byte) error {
	if ctx.Err() != nil && state.ExitCode() != exitPermanent {
		err = fmt.Errorf("the command was killed: %w", context.Cause(ctx))
	}
	if said := bytes.TrimSpace(bytes.ToValidUTF8(stderr, []byte("?"))); len(said) > 0 {
		err = fmt.Errorf("%w: %s", err, said)
	}
	if state.ExitCode() == exitPermanent {
		return client.Permanent(err)
	}
	return err
}

func valuesDir(dir string) string { return filepath.Join(dir, "values") }

// valuesEntry is the entry of a command's environment that names the values in its attempt's directory.
func valuesEntry(dir string) string { return "ROQ_VALUES=" + valuesDir(dir) }

// writeInput gives an attempt its own copy of the values, so that none changes under it, and returns its stdin. That is
// a file, because a pipe would end early if the worker were killed, and the command could act on a part of the payload.
func writeInput(dir string, job *client.Job) (*os.File, error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	payload := filepath.Join(dir, "payload")
	if err := errors.Join(writeValues(valuesDir(dir), job.Values), os.WriteFile(payload, job.Payload, 0o600)); err != nil {
		return nil, err
	}
	return os.Open(payload)
}

func writeValues(dir string, values map[string][]byte) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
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
