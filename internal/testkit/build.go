package testkit

import (
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// builds has a func() (string, error) for each program and set of flags, which builds it once.
var builds sync.Map

// Roqd returns a command that runs this version's roqd.
func Roqd(t T, args ...string) *exec.Cmd {
	t.Helper()
	return Command(t, "roqd", args...)
}

// Command returns a command that runs a program of cmd/, such as roqctl. It has the race detector
// if the test binary does.
func Command(t T, name string, args ...string) *exec.Cmd {
	t.Helper()
	return isolatedCommand(Build(t, name, HasRaceDetector()), args...)
}

// isolatedCommand returns a command that gets none of the caller's ROQ_ variables.
func isolatedCommand(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "ROQ_") })
	cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0")
	return cmd
}

// Build returns the path of a program of cmd/, which it brings up to date at the test binary's first call.
func Build(t T, name string, raceDetector bool) string {
	t.Helper()
	once, _ := builds.LoadOrStore(fmt.Sprint(name, raceDetector), sync.OnceValues(func() (string, error) { return build(name, raceDetector) }))
	path, err := once.(func() (string, error))()
	must(t, err)
	return path
}

// buildScript builds the package $2 as $1, unless no file has changed since the last build began. Even
// to find that nothing has changed, "go build" would cost each test binary most of a second.
const buildScript = `set -e
if [ -e "$1" ] && [ -e "$1.began" ] && [ -z "$(find . -path './.*' -prune -o -newer "$1.began" -print)" ]; then exit; fi
mkdir -p "${1%/*}"; touch "$1.beginning"
go build -buildvcs=false "$3" -o "$1" "$2"
mv "$1.beginning" "$1.began"`

// build keeps a program under .tools, where all test binaries with the same Go settings share it.
func build(name string, raceDetector bool) (string, error) {
	env, err := exec.Command("go", "env", "GOMOD", "GOVERSION", "GOFLAGS", "GOEXPERIMENT", "GOOS", "GOARCH", "CGO_ENABLED").Output()
	if err != nil {
		return "", fmt.Errorf("go env: %w", err)
	}
	root, _, _ := strings.Cut(string(env), "/go.mod\n")
	// With os.Open, the directory's listing would become a key of the test's cached result.
	lock, err := syscall.Open(root, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return "", fmt.Errorf("locking the module's directory: %w", err)
	}
	defer syscall.Close(lock)
	_ = syscall.Flock(lock, syscall.LOCK_EX) // Without the lock, a link is at worst done twice.

	path := fmt.Sprintf("%s/.tools/test-%08x-race-%t/%s", root, crc32.ChecksumIEEE(env), raceDetector, name)
	cmd := exec.Command("sh", "-c", buildScript, "sh", path, "./cmd/"+name, fmt.Sprint("-race=", raceDetector))
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", name, err, out)
	}
	return path, nil
}

// HasRaceDetector reports whether this test binary was built with the race detector.
func HasRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
