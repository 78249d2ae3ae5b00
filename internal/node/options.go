package node

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/netip"
	"time"

	"github.com/roq-go/roq/internal/address"
	"github.com/roq-go/roq/internal/cluster"
	"github.com/roq-go/roq/internal/zmtp"
)

// Options are all of a roqd's settings. Start from [Defaults]; [Options.Settings] explains each.
type Options struct {
	Listen    string
	Advertise string
	GCM       string
	DataDir   string
	NoHost    bool

	// PortOffset is added to all the ports below.
	PortOffset   int
	LookupPort   int
	AdminPort    int
	TopologyPort int
	HostPort     int
	HTTPPort     int
	PlainPorts   PortRange

	StatPeriod      time.Duration
	SlowSubscriber  SlowPolicy
	MaxConnections  int
	MaxMessage      int64
	MaxRequest      int64
	MaxPending      int64
	MaxPendingTotal int64

	LogLevel  slog.Level
	HTTPHosts string
	Pprof     bool
}

// PortRange includes both its ends.
type PortRange struct{ First, Last int }

func (r PortRange) String() string { return fmt.Sprintf("%d-%d", r.First, r.Last) }

// SlowPolicy says what happens when a subscriber's buffer is full.
type SlowPolicy string

// The policies.
const (
	Pace SlowPolicy = "pace" // slow the publishers, while the subscriber still reads
	Drop SlowPolicy = "drop" // drop the subscriber's messages
)

// Defaults returns the options of a whole cluster on 127.0.0.1.
func Defaults() Options {
	limits := zmtp.DefaultLimits()
	return Options{
		Listen:          "127.0.0.1",
		LookupPort:      address.LookupPort,
		AdminPort:       5003,
		TopologyPort:    5005,
		HostPort:        address.HostPort,
		HTTPPort:        5080,
		PlainPorts:      PortRange{5500, 7999},
		StatPeriod:      time.Minute,
		SlowSubscriber:  Pace,
		MaxConnections:  limits.Connections,
		MaxMessage:      int64(limits.Message),
		MaxRequest:      int64(limits.Request),
		MaxPending:      limits.PendingPerPeer,
		MaxPendingTotal: limits.PendingTotal,
		LogLevel:        slog.LevelInfo,
	}
}

// HostName returns the name by which the cluster knows this node's host.
func (o Options) HostName() string {
	return address.HostName(o.advertised(), o.HostPort+o.PortOffset)
}

func (o Options) advertised() string { return cmp.Or(o.Advertise, o.Listen) }

// shifted returns the same options, with the offset worked into the ports.
func (o Options) shifted() Options {
	for _, port := range []*int{&o.LookupPort, &o.AdminPort, &o.TopologyPort, &o.HostPort, &o.HTTPPort, &o.PlainPorts.First, &o.PlainPorts.Last} {
		*port += o.PortOffset
	}
	o.PortOffset = 0
	return o
}

// Validate names a setting that cannot work, or returns nil. It does no I/O.
func (o Options) Validate() error {
	return cmp.Or(o.checkPorts(), o.checkAddresses(), o.checkLimits())
}

func (o Options) checkAddresses() error {
	listen, err := netip.ParseAddr(o.Listen)
	if err != nil {
		return fmt.Errorf("--listen %q: want an IP address of this machine, without a port; a host name goes in --advertise", o.Listen)
	}
	if listen.IsUnspecified() && o.Advertise == "" {
		return fmt.Errorf("--listen %s needs --advertise: give the address at which clients and other hosts reach this machine", o.Listen)
	}
	if err := address.CheckMachine(o.advertised()); err != nil {
		return fmt.Errorf("--advertise %q: %w, without a port", o.Advertise, err)
	}
	if ip, err := netip.ParseAddr(o.Advertise); err == nil && ip.IsUnspecified() {
		return fmt.Errorf("--advertise %s: nobody can dial that; give the address at which others reach this machine", o.Advertise)
	}
	_, err = o.gcmAddress()
	return err
}

// gcmAddress returns the "host:port" of the GCM's lookup port.
func (o Options) gcmAddress() (string, error) {
	lookupPort := o.LookupPort + o.PortOffset
	if o.GCM == "" {
		return address.Join(o.advertised(), lookupPort), nil
	}
	gcms, err := address.ParseGCMs(o.GCM, lookupPort)
	if err != nil {
		return "", fmt.Errorf("--gcm: %w", err)
	}
	if len(gcms) > 1 {
		return "", fmt.Errorf("--gcm lists %d GCMs, and this roqd supports only one: give every host the same single address", len(gcms))
	}
	return gcms[0], nil
}

func (o Options) checkPorts() error {
	inRange := func(flag string, port int) error {
		switch shifted := port + o.PortOffset; {
		case port < 1 || port > math.MaxUint16:
			return fmt.Errorf("--%s: %d is no port; use 1 to 65535", flag, port)
		case shifted < 1 || shifted > math.MaxUint16:
			return fmt.Errorf("--port-offset %d moves --%s from %d to %d; ports go from 1 to 65535", o.PortOffset, flag, port, shifted)
		}
		return nil
	}
	flagOf := map[int]string{}
	single := func(flag string, port int) error {
		if other, taken := flagOf[port]; taken {
			return fmt.Errorf("--%s and --%s are both %d: give each its own port", other, flag, port)
		}
		flagOf[port] = flag
		return inRange(flag, port)
	}
	if err := cmp.Or(
		single("lookup-port", o.LookupPort), single("admin-port", o.AdminPort),
		single("topology-port", o.TopologyPort), single("host-port", o.HostPort), single("http-port", o.HTTPPort),
		inRange("plain-ports", o.PlainPorts.First), inRange("plain-ports", o.PlainPorts.Last),
	); err != nil {
		return err
	}
	if o.PlainPorts.Last-o.PlainPorts.First+1 < cluster.BlockSize {
		return fmt.Errorf("--plain-ports %v has no room: each Monitor and each Exchange takes %d ports", o.PlainPorts, cluster.BlockSize)
	}
	return nil
}

func (o Options) checkLimits() error {
	const (
		shortestPeriod = 10 * time.Millisecond
		largestMessage = 1 << 30
		largestBuffer  = 1 << 40
	)
	if o.StatPeriod < shortestPeriod {
		return fmt.Errorf("--stat-period %v: want at least %v", o.StatPeriod, shortestPeriod)
	}
	if o.SlowSubscriber != Pace && o.SlowSubscriber != Drop {
		return fmt.Errorf("--slow-subscriber %q: want %s or %s", o.SlowSubscriber, Pace, Drop)
	}
	if o.MaxConnections < 1 {
		return errors.New("--max-connections: want at least 1")
	}
	between := func(flag string, size, least, most int64) error {
		if size < least || size > most {
			return fmt.Errorf("--%s %s: want %s to %s", flag, formatSize(size), formatSize(least), formatSize(most))
		}
		return nil
	}
	return cmp.Or(
		between("max-message", o.MaxMessage, 1, largestMessage),
		between("max-request", o.MaxRequest, 1<<10, largestMessage),
		between("max-pending", o.MaxPending, 1<<10, largestBuffer),
		between("max-pending-total", o.MaxPendingTotal, 1<<10, largestBuffer),
	)
}
