package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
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

// Build returns the path of a program of cmd/, as the source was at the test binary's first call.
func Build(t T, name string, raceDetector bool) string {
	t.Helper()
	once, _ := builds.LoadOrStore(fmt.Sprint(name, raceDetector), sync.OnceValues(func() (string, error) { return build(name, raceDetector) }))
	path, err := once.(func() (string, error))()
	must(t, err)
	return path
}

// build copies a program to beside the test binary, into a directory that "go test" removes. It
// uses "go run", which unlike "go build" keeps what it links in the build cache. So all test
// binaries share one link for each state of the source.
func build(name string, raceDetector bool) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	unlock, err := lockModule()
	if err != nil {
		return "", fmt.Errorf("locking the module's directory: %w", err)
	}
	defer unlock()
	path, race := fmt.Sprintf("%s.%s.race-%t.test", self, name, raceDetector), fmt.Sprint("-race=", raceDetector)
	// The copy is renamed into place, since another process of this test binary may be using the path.
	const copyInsteadOfRunning = `-exec=sh -c 'cp "$0" "$1.$$" && mv -f "$1.$$" "$1"'`
	out, err := exec.Command("go", "run", "-buildvcs=false", race, copyInsteadOfRunning, "github.com/roq-go/roq/cmd/"+name, path).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", name, err, out)
	}
	return path, nil
}

// lockModule keeps two test binaries from linking the same program at the same time.
func lockModule() (unlock func(), _ error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return nil, err
	}
	// With os.Open, the directory's listing would become a key of the test's cached result.
	dir, err := syscall.Open(filepath.Dir(string(goMod)), syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	_ = syscall.Flock(dir, syscall.LOCK_EX) // Without the lock, a link is at worst done twice.
	return func() { syscall.Close(dir) }, nil
}

// HasRaceDetector reports whether this test binary was built with the race detector.
func HasRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
