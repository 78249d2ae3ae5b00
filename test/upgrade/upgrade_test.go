// Package upgrade_test takes a cluster from the last release to this version, with real binaries of both.
package upgrade_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/address"
)

const release = "288b971"

// loggingCommand adds its job to a file.
const loggingCommand = `read -r job; echo "$job" >>"$0"`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a secured cluster of three that begins as the release, and that release's roqctl.
type rig struct {
	*testkit.Cluster
	t    *testing.T
	old  string // the directory of the release's programs
	done string // the file to which the workers add their jobs

	lines     []io.WriteCloser
	published atomic.Int64
	readers   []*testkit.Process
}

func start(t *testing.T) *rig {
	r := &rig{t: t, old: needRelease(t), done: filepath.Join(t.TempDir(), "done")}
	r.Cluster = testkit.Start(t, testkit.Options{
		GCMs: 3, Secure: true, Processes: true, Program: r.oldRoqd(), Configure: asRelease,
	})
	return r
}

func (r *rig) oldRoqd() string { return filepath.Join(r.old, "roqd") }

func (r *rig) roqctl(args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(r.old, "roqctl"), args...)
	cmd.Env = append(os.Environ(), "ROQ_GCM="+r.GCM(), "ROQ_CREDENTIALS="+r.Admin().Path)
	return cmd
}

func (r *rig) run(args ...string) string {
	r.t.Helper()
	p := testkit.Spawn(r.t, r.roqctl(args...))
	if code := p.Wait(); code != 0 {
		r.t.Fatalf("roqctl %v exited with %d", args, code)
	}
	return p.Stdout()
}

func (r *rig) spawn(ready string, args ...string) *testkit.Process {
	p := testkit.Spawn(r.t, r.roqctl(args...))
	testkit.Eventually(r.t, fmt.Sprint(args, " says ", ready), func() bool { return strings.Contains(p.Stderr(), ready) })
	return p
}

// publish feeds the numbers from 1 to a publisher of each queue, until finish has them all confirmed.
func (r *rig) publish(queues ...string) (finish func()) {
	var publishers []*testkit.Process
	for _, queue := range queues {
		cmd := r.roqctl("pub", queue, "k")
		lines, err := cmd.StdinPipe()
		must(r.t, err)
		r.lines, publishers = append(r.lines, lines), append(publishers, testkit.Spawn(r.t, cmd))
	}
	ctx, stop := context.WithCancel(r.t.Context())
	var feeder sync.WaitGroup
	feeder.Go(func() {
		for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-tick {
			n := r.published.Add(1)
			for _, lines := range r.lines {
				_, _ = fmt.Fprintln(lines, n) // A publisher that has ended is found out by its exit code.
			}
		}
	})
	r.t.Cleanup(feeder.Wait)
	return func() {
		stop()
		feeder.Wait()
		for i, p := range publishers {
			must(r.t, r.lines[i].Close())
			if code := p.Wait(); code != 0 {
				r.t.Errorf("the publisher of %s exited with %d", queues[i], code)
			}
		}
	}
}

// awaitDelivery waits until all that was published so far has been read, and done as a job.
func (r *rig) awaitDelivery() {
	r.t.Helper()
	last := int(r.published.Load())
	for i, reader := range r.readers {
		testkit.Eventually(r.t, fmt.Sprintf("reader %d has message %d", i, last), func() bool {
			return strings.Count(reader.Stdout(), "\n") >= last
		})
	}
	var undone []string
	defer func() {
		if len(undone) > 0 {
			r.t.Logf("these jobs are not done: %v", undone)
		}
	}()
	testkit.Eventually(r.t, fmt.Sprintf("the jobs up to %d are done", last), func() bool {
		text, _ := os.ReadFile(r.done) // It is missing until the first job.
		done := map[string]bool{}
		for job := range strings.FieldsSeq(string(text)) {
			done[job] = true
		}
		undone = slices.DeleteFunc(strings.Fields(numbersUpTo(last)), func(job string) bool { return done[job] })
		return len(undone) == 0
	})
}

func numbersUpTo(last int) string {
	var text strings.Builder
	for n := 1; n <= last; n++ {
		fmt.Fprintln(&text, n)
	}
	return text.String()
}

func (r *rig) restart(i int, program string) {
	r.t.Helper()
	r.Node(i).Stop()
	r.Node(i).SetProgram(program)
	r.Node(i).Start()
	r.awaitDelivery()
}

func (r *rig) awaitLevel(want int, heldBackBy ...int) {
	r.t.Helper()
	var names []string
	for _, i := range heldBackBy {
		names = append(names, r.Node(i).Name())
	}
	slices.Sort(names)
	testkit.Eventually(r.t, fmt.Sprintf("the level is %d, held back by %v", want, names), func() bool {
		status, err := r.Client().ClusterStatus(r.t.Context())
		return err == nil && status.Level == want && slices.Equal(status.HeldBackBy, names)
	})
}

// expectRefused runs the release's roqd with options that the cluster must turn away.
func (r *rig) expectRefused(o settings.Options, cause string) {
	r.t.Helper()
	o.FoundAfter, o.Security = settings.Defaults().FoundAfter, r.Node(0).Options().Security
	p := testkit.Spawn(r.t, exec.Command(r.oldRoqd(), o.Args()...))
	if code := p.Wait(); code == 0 || !strings.Contains(p.Stderr(), cause) {
		r.t.Errorf("the old roqd exited with %d, and does not say %q", code, cause)
	}
}

// failingCommand always fails the jobs that end in 0, and those that end in 5 at their first attempt.
const failingCommand = `read -r job; case $job.$ROQ_ATTEMPT in *0.* | *5.1) echo "no luck with $job" >&2; exit 1; esac; echo "$job" >>"$0"`

// expectFailingJobs checks, with the release's roqctl, that just the jobs that always fail are dead. It
// then has them retried and done.
func (r *rig) expectFailingJobs(worker *testkit.Process, done string, count int) {
	r.t.Helper()
	var dead []struct {
		Payload, Error string
		Attempts       int
	}
	isDone := func(job int) bool {
		text, _ := os.ReadFile(done) // It is missing until the first job.
		return slices.Contains(strings.Fields(string(text)), strconv.Itoa(job))
	}
	testkit.Eventually(r.t, "the failing jobs are dead", func() bool {
		must(r.t, json.Unmarshal([]byte(r.run("group", "dead", "list", "orders", "failing", "--json")), &dead))
		return len(dead) >= count/10
	})
	for i, job := range dead {
		// A restart of the release may have cost a job its last attempt, and the error then says so.
		isOwn := strings.HasSuffix(strings.TrimSpace(job.Error), "no luck with "+job.Payload)
		if job.Payload != strconv.Itoa(10*(i+1)) || job.Attempts != 4 || job.Error == "" || strings.Contains(job.Error, "no luck") && !isOwn {
			r.t.Errorf("dead job %d is %+v", i, job)
		}
	}
	for job := 1; job <= count; job++ {
		testkit.Eventually(r.t, fmt.Sprintf("job %d is done or dead", job), func() bool { return job%10 == 0 || isDone(job) })
	}
	worker.Signal(syscall.SIGTERM)
	worker.Wait()
	r.spawn("working", "work", "orders", "failing", "--concurrency", "4", "--", "sh", "-c", loggingCommand, done)
	r.run("group", "dead", "retry", "orders", "failing")
	for job := 10; job <= count; job += 10 {
		testkit.Eventually(r.t, fmt.Sprintf("job %d is retried", job), func() bool { return isDone(job) })
	}
}

func TestThreeHostsAreUpgradedUnderLoad(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.run("queue", "create", "orders", "--durable", "--host", r.Node(1).Name())
	r.run("queue", "create", "ticks", "--host", r.Node(1).Name())
	r.readers = append(r.readers, r.spawn("subscribed", "sub", "orders"), r.spawn("subscribed", "sub", "ticks"))
	worker := r.spawn("working", "work", "orders", "log", "--concurrency", "4", "--", "sh", "-c", loggingCommand, r.done)
	survivors := filepath.Join(t.TempDir(), "survivors")
	failing := r.spawn("working", "work", "orders", "failing", "--max-attempts", "4", "--concurrency", "4", "--", "sh", "-c", failingCommand, survivors)
	finish := r.publish("orders", "ticks")
	r.awaitDelivery()

	r.restart(0, "")
	r.awaitLevel(1, 1, 2)
	r.restart(1, "")
	r.awaitLevel(1, 2)
	c, fromNow := r.Client(), client.GroupConfig{Queue: "orders", Name: "late", FromNow: true}
	viaNew, err := client.ConnectAs(t.Context(), r.Node(0).LookupAddr(), r.Credentials(r.Admin()))
	must(t, err)
	defer viaNew.Close()
	if err := viaNew.CreateGroup(t.Context(), fromNow); err == nil || !strings.Contains(err.Error(), r.Node(2).Name()) {
		t.Errorf("at level 1, got %v; want a refusal that names the old host", err)
	}
	must(t, viaNew.CreateQueue(t.Context(), client.QueueConfig{Name: "midway", Storage: &bsonproto.Storage{}}))
	must(t, r.expectFeaturesRefused(viaNew, "orders", r.Node(2).Name()).Close()) // Its readers would show what was stored.
	refused := r.expectFeaturesRefused(viaNew, "midway", r.Node(2).Name())

	// The rollback meets all that two new hosts have stored as leaders, since the old one is drained.
	r.run("host", "drain", r.Node(2).Name())
	r.awaitDelivery()
	r.run("host", "resume", r.Node(2).Name())
	r.restart(0, r.oldRoqd())
	r.awaitLevel(1, 0, 2)
	r.restart(2, "")
	r.awaitLevel(1, 0)
	r.restart(0, "")
	r.awaitLevel(2)
	must(t, c.CreateGroup(t.Context(), fromNow))
	must(t, refused.PublishWith(t.Context(), client.Outgoing{Payload: []byte("taken"), Headers: client.Headers{"a": "b"}, Delay: time.Millisecond}))
	must(t, refused.Close())
	if first := r.run("sub", "midway", "--from", "start", "--count", "1"); first != "taken\n" {
		t.Errorf("the publisher that was refused at level 1 has stored %q", first)
	}
	r.restart(1, "") // The old clients go on through a change of leader at the new level.

	finish()
	r.awaitDelivery()
	count := int(r.published.Load())
	for i, reader := range r.readers {
		if reader.Stdout() != numbersUpTo(count) || strings.Contains(reader.Stderr(), "gap") {
			t.Errorf("reader %d did not get just the numbers up to %d", i, count)
		}
	}
	if r.run("sub", "orders", "--from", "start", "--count", strconv.Itoa(count)) != numbersUpTo(count) {
		t.Errorf("a replay is not just the numbers up to %d", count)
	}
	if dead := r.run("group", "dead", "list", "orders", "log", "--json"); dead != "[]\n" {
		t.Errorf("jobs have died: %s", dead)
	}
	worker.Kill()
	r.expectFailingJobs(failing, survivors, count)
	t.Logf("%d messages went through each queue", count)

	stranger := testkit.NodeOptions(t)
	stranger.GCM = r.Node(0).LookupAddr()
	r.expectRefused(stranger, "the cluster is at level 2")
	stranger.GCM += "," + address.Join(stranger.Listen, stranger.LookupPort)
	r.expectRefused(stranger, "the cluster is at level 2")
	r.Node(2).Stop()
	r.expectRefused(r.Node(2).Options(), "has format 2")
}

// building keeps two tests from building a release at once.
var building sync.Mutex

// needRelease returns a directory that holds the roqd and the roqctl of the release. They are
// built from git's history once, and kept under .tools.
func needRelease(t testing.TB) string {
	t.Helper()
	building.Lock()
	defer building.Unlock()
	top, err := exec.Command("git", "rev-parse", "--show-toplevel").Output()
	if err != nil || exec.Command("git", "cat-file", "-e", release+"^{commit}").Run() != nil {
		testkit.Missing(t, "a git checkout whose history has "+release)
	}
	root := strings.TrimSpace(string(top))
	dir := filepath.Join(root, ".tools", "release-"+release)
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	// The directory gets its name last, so that an interrupted build is not mistaken for a whole one.
	const script = `git archive "$1" | tar -x -C "$2" && go -C "$2" build -buildvcs=false -o "$3.new/" ./cmd/... && mv "$3.new" "$3"`
	build := exec.Command("sh", "-c", script, "sh", release, t.TempDir(), dir)
	build.Dir = root
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", release, err, out)
	}
	return dir
}
