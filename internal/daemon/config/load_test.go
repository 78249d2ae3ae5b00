package config

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/daemon/settings"
)

// check loads a file, and returns the options and what --check prints.
func check(t *testing.T, content string) (settings.Options, string, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "roqd.toml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	o := settings.Defaults()
	origins, err := Load(&o, func(string) bool { return false }, func(string) string { return "" }, path)
	if err != nil {
		return o, "", err
	}
	var out strings.Builder
	err = origins.Explain(Check(&out, o, origins, slog.New(slog.DiscardHandler)))
	return o, out.String(), err
}

func TestFileAndItsReprint(t *testing.T) {
	t.Parallel()
	const content = "\ufeff" + `# a comment
port_offset = 1_000
no-host = true
gcm = ["127.0.0.1"]
http-hosts = [
  "a.test",
  "b.test",
]
data-dir = "/a \"b\"\\é\u0007"
max-message = 0x1000
max-request = 1e6
max-pending = "64 mb"
stat-period = "1d12h"
`
	want := settings.Defaults()
	want.PortOffset, want.NoHost, want.GCM, want.HTTPHosts, want.DataDir = 1000, true, "127.0.0.1", "a.test,b.test", "/a \"b\"\\é\a"
	want.MaxMessage, want.MaxRequest, want.MaxPending, want.StatPeriod = 4096, 1e6, 64e6, 36*3600e9
	got, printed, err := check(t, strings.ReplaceAll(content, "\n", "\r\n"))
	if err != nil || got != want {
		t.Fatalf("the file gives %+v, %v", got, err)
	}
	if got, _, err := check(t, printed); err != nil || got != want {
		t.Fatalf("%s\ngives %+v, %v", printed, got, err)
	}
}

func TestBadFiles(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		`lisen = "::1"`:                        `roqd.toml:3: unknown key "lisen"; the nearest valid key is "listen"`,
		`log.level = "warn"`:                   `roqd.toml:3: unknown key "log.level"; the nearest valid key is "log-level"`,
		`[roqd]`:                               "roqd.toml:3: the file has no sections",
		`max-message = "lots"`:                 "roqd.toml:3: bad value for max-message: want a size",
		`max-message = 16MiB`:                  "roqd.toml:3: toml:",
		`stat-period = 60`:                     "roqd.toml:3: bad value for stat-period: want a duration",
		`data-dir = true`:                      "roqd.toml:3: bad value for data-dir: want a string",
		`gcm = [1]`:                            "roqd.toml:3: bad value for gcm: want an array of strings",
		"pprof = true\npprof = true":           "roqd.toml:4: ",
		"no_host = true\nno-host = true":       "roqd.toml:4: no-host is set at ",
		`max_message = "2GiB"`:                 "roqd.toml:3: bad settings: --max-message 2GiB: want",
		`host-port = 5003`:                     "roqd.toml:3: bad settings: --admin-port and --host-port",
		`gcm = "a b"`:                          "roqd.toml:3: bad settings: --gcm",
		`slow-subscriber = "block"`:            "roqd.toml:3: bad settings: --slow-subscriber",
		"no-host = true\ngcm = '127.0.0.1:99'": "roqd.toml:4: bad settings: --no-host",
	} {
		if _, _, err := check(t, "\ufeff# a comment\r\n\r\n"+line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v; want %q", line, err, want)
		}
	}
}
