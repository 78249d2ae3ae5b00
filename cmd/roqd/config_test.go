package main

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
)

func wantOutput(t *testing.T, p *testkit.Process, mentions ...string) {
	t.Helper()
	if code := p.Wait(); code != 0 {
		t.Fatalf("exit code %d", code)
	}
	output := strings.Join(strings.Fields(p.Stdout()), " ")
	for _, text := range mentions {
		if !strings.Contains(output, text) {
			t.Errorf("stdout lacks %q", text)
		}
	}
}

func TestCheckShowsPrecedenceAndTouchesNothing(t *testing.T) {
	t.Parallel()
	o := testkit.NodeOptions(t)
	o.DataDir = filepath.Join(o.DataDir, "absent")
	squatter, err := net.Listen("tcp", lookupAddr(o))
	must(t, err)
	defer squatter.Close()
	file := filepath.Join(t.TempDir(), "roqd.toml")
	must(t, os.WriteFile(file, []byte("max-message = 1024\nmax-request = 1024\nmax-pending = 1024\n"), 0o600))

	args := append(o.Args(), "--check", "--max-message=3KiB")
	wantOutput(t, spawn(t, args, "ROQ_CONFIG="+file, "ROQ_MAX_MESSAGE=2KiB", "ROQ_MAX_REQUEST=2KiB"),
		`max-message = "3KiB" # flag`, `max-request = "2KiB" # ROQ_MAX_REQUEST`,
		`max-pending = "1KiB" # `+file+":3", `stat-period = "1m" # default`)
	if _, err := os.Stat(o.DataDir); !os.IsNotExist(err) {
		t.Errorf("--check made the data directory (%v)", err)
	}
	wantExit(t, spawn(t, append(args, "--config", file+".absent"), "ROQ_CONFIG="+file), exitMisused, file+".absent")
	wantExit(t, spawn(t, args, "ROQ_MAX_REQUEST=1"), exitMisused, "ROQ_MAX_REQUEST: ", "want 1KiB")
}

func TestJSONLog(t *testing.T) {
	t.Parallel()
	args := append(testkit.NodeOptions(t).Args(), "--log-format=json")
	first := spawn(t, args)
	awaitLog(t, first, `"msg":"ready"`)
	second := spawn(t, args)
	wantExit(t, second, exitFailed, "in use")
	first.Signal(syscall.SIGTERM)
	wantExit(t, first, 0)
	for line := range strings.Lines(first.Stderr() + second.Stderr()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}
}

func TestManPageAndCompletion(t *testing.T) {
	t.Parallel()
	mentions := []string{".TH ROQD 1", `.B \-\-config FILE`, `.B \-\-listen HOST`, "(default 127.0.0.1)"}
	for _, s := range new(settings.Options).Settings() {
		mentions = append(mentions, strings.ReplaceAll(".B --"+s.Name, "-", `\-`))
	}
	wantOutput(t, spawn(t, []string{"man"}), mentions...)
	wantOutput(t, spawn(t, []string{"completion", "bash"}), "__start_roqd")
	wantExit(t, spawn(t, []string{"completion", "csh"}), exitMisused, "want bash, zsh or fish")
	wantOutput(t, spawn(t, []string{"__complete", "--log-f"}), "--log-format")
}
