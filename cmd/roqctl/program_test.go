package main

import (
	"errors"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/wire"
)

func runScript(t *testing.T, script, key string) (string, error) {
	t.Helper()
	guard, err := startGuard()
	must(t, err)
	defer func() { must(t, guard.close()) }()
	p := program{argv: []string{"sh", "-c", script}, guard: guard}
	result, err := p.run(t.Context(), &client.Job{Message: client.Message{Key: []byte(key)}, MaxResult: 1000})
	return string(result), err
}

func TestAKeyWithANULReachesTheCommand(t *testing.T) {
	t.Parallel()
	if got, err := runScript(t, `printf %s "$ROQ_KEY"`, "a\x00b"); got != `a\0b` || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAnErrorKeepsTheEndOfStderr(t *testing.T) {
	t.Parallel()
	_, err := runScript(t, "seq 100000 >&2; exit 7", "")
	if err == nil {
		t.Fatal("the job succeeded")
	}
	if text := err.Error(); !strings.HasPrefix(text, "exit status 7: ") || !strings.HasSuffix(text, "99999\n100000") || len(text) > wire.MaxError {
		t.Errorf("got %q", text)
	}
}

func TestTheCommandLeadsItsOwnProcessGroup(t *testing.T) {
	t.Parallel()
	if _, err := runScript(t, "kill -0 -$$", ""); err != nil {
		t.Error(err)
	}
}

func TestTheValuesArePrivateAndRemoved(t *testing.T) {
	t.Parallel()
	got, err := runScript(t, `ls -ld "$ROQ_VALUES"; printf %s "$ROQ_VALUES"`, "")
	listing, dir, _ := strings.Cut(got, "\n")
	if err != nil || !strings.HasPrefix(listing, "drwx------") {
		t.Fatalf("got %q, %v", got, err)
	}
	if _, err := os.Stat(dir); !os.IsNotExist(err) {
		t.Errorf("after the job, %s gives %v", dir, err)
	}
}

// A pipe would give a command only a part of its payload if the worker were killed.
func TestThePayloadIsWholeBeforeTheCommandStarts(t *testing.T) {
	t.Parallel()
	guard, err := startGuard()
	must(t, err)
	defer func() { must(t, guard.close()) }()
	p := program{argv: []string{"sh", "-c", "test -f /dev/stdin && wc -c"}, guard: guard}
	got, err := p.run(t.Context(), &client.Job{Message: client.Message{Payload: make([]byte, 1_000_000)}, MaxResult: 1000})
	if strings.TrimSpace(string(got)) != "1000000" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestTheGuardFindsACommandThatItWasNotToldOf(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux shows a process's environment")
	}
	guard, err := startGuard()
	must(t, err)
	dir := t.TempDir()
	must(t, guard.tell(dir, notStartedYet))
	cmd := program{argv: []string{"sh", "-c", "sleep 60 & echo started"}}.command(t.Context(), new(client.Job), dir)
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	_, err = io.ReadFull(output, make([]byte, len("started\n")))
	must(t, errors.Join(err, guard.close()))

	// The output ends only when the shell's child has.
	must(t, output.(*os.File).SetReadDeadline(time.Now().Add(20*time.Second)))
	if _, err := io.ReadAll(output); err != nil {
		t.Errorf("the child still runs: %v", err)
	}
	_ = cmd.Wait() // The shell may have ended by itself, or been killed.
	if _, err := os.Stat(dir); !os.IsNotExist(err) {
		t.Errorf("%s gives %v", dir, err)
	}
}
