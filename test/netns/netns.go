// Package netns gives each host of a test a network namespace, on a bridge that the clients are on too. It needs Linux.
package netns

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/roq-go/roq/internal/testkit"
)

// confinedVariable marks the copy of a program that runs inside the namespaces.
const confinedVariable = "ROQ_TEST_CONFINED"

// IsConfined reports whether this process was started by the command of [Confine].
func IsConfined() bool { return os.Getenv(confinedVariable) != "" && os.Getpid() == 1 }

// Confine returns a command that starts this program again, in namespaces of its own. Nothing that it does then touches
// the machine's network, and the kernel ends all its children when it ends, however it does.
func Confine(args ...string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	flags := []string{"--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"}
	if os.Geteuid() != 0 {
		flags = append(flags, "--map-root-user")
	}
	cmd := exec.Command("unshare", slices.Concat(flags, []string{self}, args)...)
	if cmd.Err != nil {
		return nil, fmt.Errorf("this needs Linux, with util-linux and iproute2: %w", cmd.Err)
	}
	cmd.Env = append(os.Environ(), confinedVariable+"=1", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd, nil
}

// Run runs a command, and returns its output in the error if it fails.
func Run(args ...string) error {
	if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", strings.Join(args, " "), err, out)
	}
	return nil
}

const (
	bridge = "br0"
	subnet = "10.77.0."
)

// Host is one network namespace.
type Host struct {
	IP string
	// link is the bridge's end of the host's link, and path is where the namespace is mounted.
	link, path string
}

// NewHosts makes the bridge, and so many hosts on it, which last as long as s.
func NewHosts(s *testkit.Scope, count int) (hosts []*Host) {
	if !IsConfined() {
		s.Must(errors.New("a bridge may be made only in a network namespace of the program's own"))
	}
	must := func(args ...string) { s.Must(Run(args...)) }
	must("ip", "link", "add", "name", bridge, "address", "02:00:00:00:00:01", "type", "bridge") // Or it changes with the links.
	must("ip", "address", "add", subnet+"254/24", "dev", bridge)
	must("ip", "link", "set", bridge, "up")
	for i := range count {
		h := &Host{IP: fmt.Sprint(subnet, i+1), link: fmt.Sprint("host", i), path: filepath.Join(s.TempDir(), "net")}
		s.Must(os.WriteFile(h.path, nil, 0o600))
		must("unshare", "--net="+h.path, "true")
		s.Defer(func() error { return Run("umount", h.path) })
		must("ip", "link", "add", "name", h.link, "type", "veth", "peer", "name", "eth0", "netns", h.path)
		must("ip", "link", "set", h.link, "master", bridge, "up")
		must(h.Inside("ip", "address", "add", h.IP+"/24", "dev", "eth0")...)
		must(h.Inside("ip", "link", "set", "eth0", "up")...)
		must(h.Inside("ip", "link", "set", "lo", "up")...)
		hosts = append(hosts, h)
	}
	return hosts
}

// Inside returns a command line that runs args in the host's namespace, as the same process.
func (h *Host) Inside(args ...string) []string {
	return append([]string{"nsenter", "--net=" + h.path}, args...)
}

// Cap limits the host's link to so many Mbit/s, each way. Its connections use Reno, which every kernel has. BBR would
// measure the round trip on the idle link, and stall when its acks queue behind the traffic that goes the other way.
func (h *Host) Cap(megabits int) error {
	tbf := func(device string) []string {
		return []string{"tc", "qdisc", "add", "dev", device, "root", "tbf", "rate", fmt.Sprint(megabits, "mbit"), "burst", "128kb", "latency", "50ms"}
	}
	reno := func(to, device string) []string {
		return []string{"ip", "route", "replace", to, "dev", device, "congctl", "reno"}
	}
	return errors.Join(Run(tbf(h.link)...), Run(reno(h.IP, bridge)...),
		Run(h.Inside(tbf("eth0")...)...), Run(h.Inside(reno(subnet+"0/24", "eth0")...)...))
}

// Unplug drops all packets to and from the host, and tells nobody.
func (h *Host) Unplug() error { return Run("ip", "link", "set", h.link, "nomaster") }

// PlugIn undoes [Host.Unplug].
func (h *Host) PlugIn() error { return Run("ip", "link", "set", h.link, "master", bridge) }
