package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
)

var builtRoqd = sync.OnceValues(buildRoqd)

// Roqd returns a command that runs the real roqd, which is built once per test binary. No ROQ_
// variable of the caller's reaches it.
func Roqd(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	path, err := builtRoqd()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(path, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "ROQ_") })
	cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0")
	return cmd
}

// buildRoqd puts roqd beside the test binary, in a directory that "go test" removes.
func buildRoqd() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	path := self + ".roqd.test"
	args := []string{"build", "-buildvcs=false", "-o", path}
	if HasRaceDetector() {
		args = append(args, "-race")
	}
	if out, err := exec.Command("go", append(args, "github.com/roq-go/roq/cmd/roqd")...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building roqd: %w\n%s", err, out)
	}
	return path, nil
}

// HasRaceDetector reports whether this test binary was built with the race detector.
func HasRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
