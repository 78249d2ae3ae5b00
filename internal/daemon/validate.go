package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"time"

	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/units"
)

// refusal is an error that knows which settings caused it, so that [Origins.Explain] can point at them.
type refusal struct {
	error
	settings []string
}

func (r refusal) Unwrap() error { return r.error }

func blame(err error, settings ...string) error { return refusal{err, settings} }

// refuse says what is wrong with one setting. The format continues after the flag's name.
func refuse(setting, format string, args ...any) error {
	return blame(fmt.Errorf("--%s%w", setting, fmt.Errorf(format, args...)), setting)
}

// Validate names a setting that cannot work, or returns nil. It does no I/O.
func (o Options) Validate() error {
	return cmp.Or(o.checkPorts(), o.checkAddresses(), o.checkLimits(), o.checkLog(), o.checkSecurity())
}

func (o Options) checkSecurity() error {
	if o.Security != "" && o.Insecure {
		return blame(errors.New("--security and --insecure contradict each other: give one"), "security", "insecure")
	}
	return nil
}

func (o Options) checkLog() error {
	if o.LogFormat != LogText && o.LogFormat != LogJSON {
		return refuse("log-format", " %q: want %s or %s", o.LogFormat, LogText, LogJSON)
	}
	return nil
}

func (o Options) checkAddresses() error {
	if err := address.CheckMachine(o.Listen); err != nil {
		return refuse("listen", " %q: %w, without a port or brackets", o.Listen, err)
	}
	if err := address.CheckMachine(o.advertised()); err != nil {
		return refuse("advertise", " %q: %w, without a port or brackets", o.Advertise, err)
	}
	if ip, err := netip.ParseAddr(o.Advertise); err == nil && ip.IsUnspecified() {
		return refuse("advertise", " %s: nobody can dial that; give the address at which others reach this machine", o.Advertise)
	}
	if _, err := o.gcmAddresses(); err != nil {
		return blame(err, "gcm")
	}
	return nil
}

func (o Options) checkPorts() error {
	inRange := func(flag string, port int) error {
		switch shifted := port + o.PortOffset; {
		case port < 1 || port > math.MaxUint16:
			return refuse(flag, ": %d is no port; use 1 to 65535", port)
		case shifted < 1 || shifted > math.MaxUint16:
			return blame(fmt.Errorf("--port-offset %d moves --%s from %d to %d; ports go from 1 to 65535",
				o.PortOffset, flag, port, shifted), "port-offset", flag)
		}
		return nil
	}
	flagOf := map[int]string{}
	single := func(flag string, port int) error {
		if other, taken := flagOf[port]; taken {
			return blame(fmt.Errorf("--%s and --%s are both %d: give each its own port", other, flag, port), other, flag)
		}
		flagOf[port] = flag
		return inRange(flag, port)
	}
	if err := cmp.Or(
		single("lookup-port", o.LookupPort), single("admin-port", o.AdminPort),
		single("topology-port", o.TopologyPort), single("host-port", o.HostPort), single("http-port", o.HTTPPort),
		single("gateway-port", o.GatewayPort),
		inRange("plain-ports", o.PlainPorts.First), inRange("plain-ports", o.PlainPorts.Last),
	); err != nil {
		return err
	}
	if o.PlainPorts.Last-o.PlainPorts.First+1 < cluster.BlockSize {
		return refuse("plain-ports", " %v has no room: each Monitor and each Exchange takes %d ports", o.PlainPorts, cluster.BlockSize)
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
		return refuse("stat-period", " %v: want at least %v", o.StatPeriod, shortestPeriod)
	}
	if o.RebuildAfter <= 0 {
		return refuse("rebuild-after", " %v: want more than 0", o.RebuildAfter)
	}
	if o.SlowSubscriber != Pace && o.SlowSubscriber != Drop {
		return refuse("slow-subscriber", " %q: want %s or %s", o.SlowSubscriber, Pace, Drop)
	}
	if o.MaxConnections < 1 {
		return refuse("max-connections", ": want at least 1")
	}
	between := func(flag string, size, least, most int64) error {
		if size < least || size > most {
			return refuse(flag, " %s: want %s to %s", units.FormatSize(size), units.FormatSize(least), units.FormatSize(most))
		}
		return nil
	}
	return cmp.Or(
		between("max-message", o.MaxMessage, 1, largestMessage),
		between("max-request", o.MaxRequest, 1<<10, largestMessage),
		between("max-pending", o.MaxPending, 1<<10, largestBuffer),
		between("max-pending-total", o.MaxPendingTotal, 1<<10, largestBuffer),
		o.checkMemory(),
	)
}
