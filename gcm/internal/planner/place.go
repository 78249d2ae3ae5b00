package planner

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/transport/address"
)

// cpuStep is the step, in percent, to which CPU load is rounded down, so that noise does not decide a placement.
const cpuStep = 25

// Place returns the ID of the host for a new Exchange: the wanted one, or for "" the least loaded that takes work.
// Hosts that run one of siblings come last.
func (v View) Place(wanted string, siblings []cluster.Placement) (string, error) {
	if wanted != "" {
		id, err := v.Resolve(wanted)
		if err != nil {
			return "", err
		}
		if h := v.State.Hosts[id]; v.isConnected(id) && (h.Draining || h.Leaving) {
			return "", bsonproto.Failf(bsonproto.ReasonConflict, "the host %s is being drained: resume it, or choose another", h.Name)
		}
		return id, v.CheckConnected(id)
	}
	return v.leastLoaded(siblings)
}

func (v View) leastLoaded(siblings []cluster.Placement, except ...string) (string, error) {
	candidates := v.UsableHosts(except...)
	if len(candidates) == 0 && len(v.Connected) > 0 {
		return "", bsonproto.Failf(bsonproto.ReasonUnavailable, "no other host takes work: start roqd on one, or resume a drained one")
	}
	if len(candidates) == 0 {
		return "", bsonproto.Failf(bsonproto.ReasonUnavailable, "no host is connected to the GCM: start roqd on one, with --gcm naming this GCM")
	}
	shared := map[string]int{}
	for _, p := range siblings {
		if !p.Retiring {
			shared[p.Host]++
		}
	}
	all := func(id string) int {
		parts, _ := v.State.Queues.Summary().On(id)
		return parts.Monitors + parts.Exchanges + parts.Replicas
	}
	busy := func(id string) float64 { return math.Floor(min(v.Connected[id].Load.CPUPercent, 99) / cpuStep) }
	return slices.MinFunc(candidates, func(a, b string) int {
		return cmp.Or(
			cmp.Compare(shared[a], shared[b]),
			cmp.Compare(busy(a), busy(b)),
			cmp.Compare(all(a), all(b)),
			cmp.Compare(v.State.HostName(a), v.State.HostName(b)),
		)
	}), nil
}

// UsableHosts returns the IDs of the hosts that can take work, but for those in except.
func (v View) UsableHosts(except ...string) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(v.State.Hosts)), func(id string) bool { return !v.CanTakeWork(id) || slices.Contains(except, id) })
}

// CanTakeWork reports whether a host is connected, and neither drained nor leaving.
func (v View) CanTakeWork(id string) bool {
	return v.isConnected(id) && v.State.Hosts[id].TakesWork() && !v.Connected[id].Leaving
}

// CheckConnected fails for a host that has no session.
func (v View) CheckConnected(id string) error {
	if v.isConnected(id) {
		return nil
	}
	return bsonproto.Failf(bsonproto.ReasonUnavailable, "the host %s is not connected to the GCM: is roqd running there?", v.State.HostName(id))
}

func (v View) isConnected(id string) bool {
	_, ok := v.Connected[id]
	return ok
}

// ErrNoHostName refuses a request that names no host.
var ErrNoHostName = bsonproto.Failf(bsonproto.ReasonInvalid, "the request needs a host's name")

// Resolve returns the ID of the host that wanted names: by its name, its "ip:port", or a machine with only one host.
func (v View) Resolve(wanted string) (string, error) {
	if wanted == "" {
		return "", ErrNoHostName
	}
	var known, onMachine []string
	var found string
	for id, h := range v.State.Hosts {
		if address.OfHost(h.Name) == address.OfHost(wanted) {
			return id, nil
		}
		known = append(known, h.Name)
		if address.Machine(h.Name) == strings.Trim(wanted, "[]") {
			found, onMachine = id, append(onMachine, h.Name)
		}
	}
	switch {
	case len(onMachine) == 1:
		return found, nil
	case len(onMachine) > 1:
		return "", bsonproto.Failf(bsonproto.ReasonInvalid, "several hosts run on %s: name one of %s", wanted, JoinNames(onMachine))
	case len(known) == 0:
		return "", bsonproto.Failf(bsonproto.ReasonInvalid, "unknown host %.270q: no host has registered yet", wanted)
	default:
		return "", bsonproto.Failf(bsonproto.ReasonInvalid, "unknown host %.270q: the hosts are %s", wanted, JoinNames(known))
	}
}

// JoinNames lists names for a message: sorted, and each once.
func JoinNames(names []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ", ")
}

// Hosts describes all hosts, by name.
func (v View) Hosts() []bsonproto.Host {
	var hosts []bsonproto.Host
	for id, h := range v.State.Hosts {
		report, connected := v.Connected[id]
		parts, _ := v.State.Queues.Summary().On(id)
		var affected []string
		if !connected {
			affected = v.queuesOn(id)
		}
		hosts = append(hosts, bsonproto.Host{
			Name: h.Name, State: hostState(h, connected, parts.Monitors+parts.Exchanges+parts.Leaving == 0), Version: report.Register.Version,
			Monitors: parts.Monitors, Exchanges: parts.Exchanges, Replicas: parts.Replicas,
			Unknown: !connected, Affects: affected, CPUPercent: report.Load.CPUPercent, RAMPercent: report.Load.RAMPercent,
		})
	}
	slices.SortFunc(hosts, func(a, b bsonproto.Host) int { return cmp.Compare(a.Name, b.Name) })
	return hosts
}

func hostState(h *cluster.Host, connected, empty bool) bsonproto.HostState {
	switch {
	case h.Draining && empty:
		return bsonproto.HostDrained
	case h.Leaving && !connected:
		return bsonproto.HostStopped
	case h.Lost:
		return bsonproto.HostLost
	case !connected:
		return bsonproto.HostUnreachable
	case h.Draining || h.Leaving:
		return bsonproto.HostDraining
	default:
		return bsonproto.HostUp
	}
}
