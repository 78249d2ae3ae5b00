// Package examples_test runs the examples in this directory against a real cluster.
package examples_test

import (
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // The tests mostly wait for other processes. The flag exists.
	m.Run()
}

// compiling keeps two tests from compiling the same example.
var compiling sync.Mutex

// compile returns the directory in which a compiler has run. Paths must be absolute.
// The directory is kept under .tools, and is used again for as long as the command and its files are the same.
func compile(t *testing.T, compiler string, args ...string) (dir string) {
	t.Helper()
	compiling.Lock()
	defer compiling.Unlock()
	cmd := exec.Command(compiler, args...)
	key := sha256.New()
	for _, word := range slices.Concat([]string{cmd.Path}, args) {
		for _, path := range filepath.SplitList(word) {
			content, _ := os.ReadFile(path) // A flag is not a file.
			fmt.Fprintf(key, "%q %x\n", path, sha256.Sum256(content))
		}
	}
	dir = absolute(t, fmt.Sprintf("../../.tools/examples/%.8x", key.Sum(nil)))
	if _, err := os.Stat(dir); err == nil {
		return dir
	}

	// The directory gets its name last, so that an interrupted build is not mistaken for a whole one.
	cmd.Dir = dir + ".new"
	must(t, os.MkdirAll(cmd.Dir, 0o750))
	if output, err := cmd.CombinedOutput(); err != nil || len(output) > 0 {
		t.Fatalf("%v: %v\n%s", cmd, err, output)
	}
	must(t, os.Rename(cmd.Dir, dir))
	return dir
}

func absolute(t *testing.T, path string) string {
	t.Helper()
	path, err := filepath.Abs(path)
	must(t, err)
	return path
}

// java returns the command that runs a Java example. The flags halve the cost of a short-lived JVM.
func java(t *testing.T, class string, args ...string) *exec.Cmd {
	t.Helper()
	classPath := testkit.NeedJava(t)
	classes := compile(t, "javac", "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-XDstringConcat=inline", "-proc:none",
		"-cp", classPath, "-d", ".", absolute(t, "RoundTrip.java"), absolute(t, "gateway/Confirm.java"))
	classPath += string(os.PathListSeparator) + classes
	flags := []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-cp", classPath, class}
	return exec.Command("java", append(flags, args...)...)
}

// findingPython lets the first test find Python for all, since that takes a run of it.
var findingPython sync.Mutex

func python(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	findingPython.Lock()
	defer findingPython.Unlock()
	cmd := exec.Command(testkit.NeedPython(t, "zmq", "bson"), append([]string{"-B"}, args...)...)
	// A developer's own credentials are for another cluster.
	cmd.Env = append(cmd.Environ(), "ROQ_CREDENTIALS=", "PYTHONPATH=testdata/startup:.")
	return cmd
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantOutput(t *testing.T, p *testkit.Process, want string) {
	t.Helper()
	if code := p.Wait(); code != 0 || p.Stdout() != want {
		t.Fatalf("exit code %d; want 0, and the output\n%s", code, want)
	}
}

func awaitOutput(t *testing.T, p *testkit.Process, pattern string) {
	t.Helper()
	wanted := regexp.MustCompile(pattern)
	testkit.Eventually(t, "the output matches "+pattern, func() bool { return wanted.MatchString(p.Stdout()) })
}

// awaitSubscribers waits until each Exchange of the queue q has one.
func awaitSubscribers(t *testing.T, c *client.Client, exchanges int) {
	t.Helper()
	testkit.Eventually(t, "the subscriber is attached", func() bool {
		stats, err := c.Stats(t.Context(), "q")
		must(t, err)
		attached := 0
		for _, x := range stats.Exchanges {
			attached += x.Subscribers
		}
		return attached == exchanges
	})
}

func publish(t *testing.T, c *testkit.Cluster, key, lines string) {
	t.Helper()
	cmd := python(t, "publish.py", c.GCM(), "q", key)
	cmd.Stdin = strings.NewReader(lines)
	wantOutput(t, testkit.Spawn(t, cmd), "")
}

func wantNoQueue(t *testing.T, c *testkit.Cluster) {
	t.Helper()
	if _, err := c.Client().Queue(t.Context(), "q"); !errors.Is(err, client.ErrNoQueue) {
		t.Fatalf("describing the removed queue: %v", err)
	}
}

const adminSteps = `created: running=True exchanges=1
grown: running=True exchanges=2
producers per Exchange: 50
stopped: running=False exchanges=2
started: running=True exchanges=2
removed
`

func TestAdmin(t *testing.T) {
	t.Parallel()
	c := testkit.Start(t, testkit.Options{})
	wantOutput(t, testkit.Spawn(t, python(t, "admin.py", c.GCM(), "q")), adminSteps)
	wantNoQueue(t, c)
}

func TestUnknownQueue(t *testing.T) {
	t.Parallel()
	c := testkit.Start(t, testkit.Options{})
	p := testkit.Spawn(t, python(t, "kpis.py", c.GCM(), "nothing"))
	if code := p.Wait(); code != 1 || p.Stderr() != "The queue does not exist\n" {
		t.Fatalf("exit code %d; want 1, and the GCM's comment", code)
	}
}

func TestTopology(t *testing.T) {
	t.Parallel()
	c := testkit.Start(t, testkit.Options{})
	host := regexp.QuoteMeta(c.Node(0).Name())
	p := testkit.Spawn(t, python(t, "topology.py", c.GCM()))
	awaitOutput(t, p, "^hosts: "+host+"\n\n")
	must(t, c.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q"}))
	awaitOutput(t, p, "queue q: running on "+host)
	must(t, c.Client().StopQueue(t.Context(), "q"))
	awaitOutput(t, p, "queue q: stopped on "+host)
}

func TestKPIs(t *testing.T) {
	t.Parallel()
	c := testkit.Start(t, testkit.Options{Configure: func(_ int, o *settings.Options) { o.StatPeriod = time.Second }})
	must(t, c.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q"}))
	p := testkit.Spawn(t, python(t, "kpis.py", c.GCM(), "q"))
	awaitOutput(t, p, `queue q:\d+: 1 Exchanges, 0 producers, 0 bytes`)
	publish(t, c, "key", "a\nb\nc\n")
	awaitOutput(t, p, `XChange .*: \d messages, 3 in all, load [\d.]+, [\d.]+ MiB`)
}

func TestPublishAndSubscribe(t *testing.T) {
	t.Parallel()
	c := testkit.Start(t, testkit.Options{Hosts: 2})
	must(t, c.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q"}))
	subscriber := testkit.Spawn(t, python(t, "subscribe.py", c.GCM(), "q", "eu."))
	awaitSubscribers(t, c.Client(), 1)
	must(t, c.Client().AddExchange(t.Context(), "q", ""))
	awaitSubscribers(t, c.Client(), 2)

	var lines, want strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&lines, "%d\n", i)
		fmt.Fprintf(&want, "eu.paris %d\n", i)
	}
	publish(t, c, "us.boston", "filtered\n")
	publish(t, c, "eu.paris", lines.String())
	awaitOutput(t, subscriber, "eu.paris 4999\n")
	if subscriber.Stdout() != want.String() {
		t.Fatal("want the 5000 messages of eu.paris, in order, and no others")
	}
}

func TestJava(t *testing.T) {
	t.Parallel()
	c := testkit.Start(t, testkit.Options{})
	wantOutput(t, testkit.Spawn(t, java(t, "RoundTrip", c.GCM(), "q")), `created q
received eu.paris hello
received eu.rome hello
removed q
`)
	wantNoQueue(t, c)
}
