package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/address"
)

// A host's ports, counted from the one that claims them.
const (
	lookupPort = iota + 1
	adminPort
	topologyPort
	hostPort
	httpPort
	gatewayPort
	firstPlainPort = 8
	portsPerHost   = 128
)

// roqd is one host's process.
type roqd struct {
	rig       *rig
	firstPort int
	dataDir   string
	args      []string
	cmd       *exec.Cmd // nil while it is down
}

func (d *roqd) addr(port int) string { return address.Join(loopback, d.firstPort+port) }

func (d *roqd) logPath() string { return d.dataDir + ".log" }

// launch starts the process, also after stop or kill, and returns when it is ready.
func (d *roqd) launch(ctx context.Context) error {
	log, err := os.OpenFile(d.logPath(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(d.rig.program, d.args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "ROQ_") })
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("%w; run make build, or give -roqd", err)
	}
	d.cmd = cmd
	return await(ctx, "roqd is ready", func() error { _, err := d.get(ctx, "/readyz"); return err })
}

// stop shuts the process down in order.
func (d *roqd) stop() error { return d.end(syscall.SIGTERM) }

// kill ends the process as a crash would.
func (d *roqd) kill() error { return d.end(syscall.SIGKILL) }

func (d *roqd) end(signal syscall.Signal) error {
	cmd := d.cmd
	if d.cmd = nil; cmd == nil {
		return nil
	}
	defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop() // Wait reports it
	err := errors.Join(cmd.Process.Signal(signal), cmd.Wait())
	if signal == syscall.SIGKILL && cmd.ProcessState.ExitCode() == -1 {
		return nil
	}
	return err
}

func (d *roqd) showLog() {
	const most = 2000
	log, err := os.ReadFile(d.logPath())
	if err != nil {
		log = []byte(err.Error())
	}
	fmt.Fprintf(os.Stderr, "the log of %s ends:\n%s\n", d.addr(hostPort), log[max(0, len(log)-most):])
}

// get fetches a page of the HTTP port as the admin.
func (d *roqd) get(ctx context.Context, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+d.addr(httpPort)+path, nil)
	if err != nil {
		return "", err
	}
	if admin := (*auth.Credentials)(d.rig.admin); admin != nil {
		request.URL.Scheme = "https"
		request.SetBasicAuth(admin.Login())
	}
	response, err := d.rig.http.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %.200s", path, response.Status, body)
	}
	return string(body), err
}

// metrics returns each metric's sum over its labels.
func (d *roqd) metrics(ctx context.Context) (map[string]float64, error) {
	page, err := d.get(ctx, "/metrics")
	sums := map[string]float64{}
	for line := range strings.Lines(page) {
		value, bad := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' ')+1:]), 64)
		if bad == nil && line[0] != '#' {
			sums[line[:strings.IndexAny(line, "{ ")]] += value
		}
	}
	return sums, err
}

// usage is what a process holds, with sizes in bytes.
type usage struct{ rss, heap, stacks, goroutines, descriptors, connections float64 }

// usage reads the RSS as it is, and the rest after collecting the garbage and emptying the pools.
func (d *roqd) usage(ctx context.Context) (usage, error) {
	before, err := d.metrics(ctx)
	if err != nil {
		return usage{}, err
	}
	heap, err := d.liveHeap(ctx)
	if err != nil {
		return usage{}, err
	}
	m, err := d.metrics(ctx)
	return usage{
		rss: before["process_resident_memory_bytes"], heap: heap, stacks: m["go_memstats_stack_inuse_bytes"],
		goroutines: m["go_goroutines"], descriptors: m["process_open_fds"], connections: m["roq_connections"],
	}, err
}

// cpu returns the processor time that the process has used.
func (d *roqd) cpu(ctx context.Context) (time.Duration, error) {
	p, err := process.NewProcessWithContext(ctx, int32(d.cmd.Process.Pid))
	if err != nil {
		return 0, err
	}
	times, err := p.TimesWithContext(ctx)
	if err != nil {
		return 0, err
	}
	return time.Duration((times.User + times.System) * float64(time.Second)), nil
}

// cpuPercent watches the process for a while, and returns the share of one core that it used.
func (d *roqd) cpuPercent(ctx context.Context, span time.Duration) (float64, error) {
	began := time.Now()
	before, err := d.cpu(ctx)
	if err = errors.Join(err, pause(ctx, span)); err != nil {
		return 0, err
	}
	after, err := d.cpu(ctx)
	return 100 * float64(after-before) / float64(time.Since(began)), err
}

// liveHeap returns the bytes that are in use right after a collection. The metrics would add the
// garbage of writing the profile that brought it about, which grows with the stacks ever sampled.
func (d *roqd) liveHeap(ctx context.Context) (size float64, err error) {
	if _, err := d.get(ctx, "/debug/pprof/heap?gc=1"); err != nil { // a sync.Pool outlives one collection
		return 0, err
	}
	profile, err := d.get(ctx, "/debug/pprof/heap?gc=1&debug=1")
	if err != nil {
		return 0, err
	}
	_, figure, _ := strings.Cut(profile, "\n# HeapAlloc = ")
	if _, err := fmt.Sscan(figure, &size); err != nil {
		return 0, fmt.Errorf("the heap profile gives no HeapAlloc: %w", err)
	}
	return size, nil
}
