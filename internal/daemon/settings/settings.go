package settings

import (
	"strings"
)

// Setting is one of the [Options] as people write it.
type Setting struct {
	// Name is the flag's, without dashes.
	Name string
	// Value reads and writes the field.
	Value *Value
	Usage string
}

// Variable returns the name of the setting in the environment.
func (s Setting) Variable() string {
	return "ROQ_" + strings.ToUpper(strings.ReplaceAll(s.Name, "-", "_"))
}

// Settings is the one table of settings, bound to the fields of o. Flags, variables, the file's
// keys, the man page and the reference in docs all come from it.
func (o *Options) Settings() []Setting {
	return []Setting{
		{"listen", text(&o.Listen, "HOST"), "the IP address or host name to bind; 0.0.0.0 or :: for all"},
		{"advertise", text(&o.Advertise, "HOST"), "the address that others dial (default: --listen, or with 0.0.0.0 or :: the machine's only address)"},
		{"gcm", list(&o.GCM, "HOST[:PORT],..."), "the members of the cluster's GCM: one, three or five; the roqd at each address runs one (default: this one)"},
		{"data-dir", text(&o.DataDir, "DIR"), "where state is kept (default: roq/<host name> in the user's state directory)"},
		{"no-host", toggle(&o.NoHost), "run only the GCM, and no queues"},
		{"restore", text(&o.Restore, "FILE"), "start the GCM from this backup, unless the data directory or another member has state"},

		{"moved-from", text(&o.MovedFrom, "HOST"), "the old name of the host whose data directory was copied here; that host must be gone for good"},
		{"security", text(&o.Security, "DIR"), "encrypt every port and require a login, with this host's bundle from 'roqctl security init'"},
		{"insecure", toggle(&o.Insecure), "run without security, even where other machines can reach the ports"},

		{"port-offset", number(&o.PortOffset, "N"), "add this to every port, and to the default port of --gcm"},
		{"lookup-port", number(&o.LookupPort, "PORT"), "the GCM's port for lookups"},
		{"admin-port", number(&o.AdminPort, "PORT"), "the GCM's port for admin commands"},
		{"topology-port", number(&o.TopologyPort, "PORT"), "the GCM's port for the topology broadcast"},
		{"host-port", number(&o.HostPort, "PORT"), "the port for Go clients and other hosts"},
		{"gateway-port", number(&o.GatewayPort, "PORT"), "the port where any ZeroMQ socket can publish, subscribe and work"},
		{"http-port", number(&o.HTTPPort, "PORT"), "the port for the dashboard, the JSON API, metrics and probes"},
		{"plain-ports", bind(&o.PlainPorts, "LO-HI", ShapeString, parsePortRange, PortRange.String), "the ports for ZeroMQ sockets that bypass the gateway; each Monitor and Exchange takes four"},

		{"disk-reserve", size(&o.DiskReserve), "durable queues refuse messages while the disk has less than this free"},
		{"found-after", duration(&o.FoundAfter), "how long a GCM without state waits for hosts of an existing cluster to connect, before it starts a new cluster"},
		{"rebuild-after", duration(&o.RebuildAfter), "how long a host may be silent before its replicas are rebuilt elsewhere"},
		{"stat-period", duration(&o.StatPeriod), "how often each queue broadcasts its load reports (KPIs)"},
		{"slow-subscriber", text(&o.SlowSubscriber, "pace|drop"), "when a subscriber's buffer is full, slow the publishers or drop its messages"},
		{"max-connections", number(&o.MaxConnections, "N"), `past this many connections, new ones are told "too busy"`},
		{"max-memory", optionalSize(&o.MaxMemory), "the most memory that roqd uses; near it, clients are slowed (default: half of the cgroup's limit, or of the machine)"},
		{"max-message", size(&o.MaxMessage), "the largest payload"},
		{"max-request", size(&o.MaxRequest), "the largest control request, such as a lookup or an admin command"},
		{"max-pending", size(&o.MaxPending), "the most bytes that are buffered for one subscriber"},
		{"max-pending-total", size(&o.MaxPendingTotal), "the most bytes that are buffered for all subscribers together"},

		{"http-hosts", list(&o.HTTPHosts, "NAME,NAME"), "host names that the dashboard and API answer to, beside --advertise, localhost and IP addresses"},
		{"pprof", toggle(&o.Pprof), "serve Go's profiles under /debug/pprof/"},
		{"log-level", bind(&o.LogLevel, "LEVEL", ShapeString, parseLevel, formatLevel), "debug, info, warn or error"},
		{"log-format", text(&o.LogFormat, "text|json"), "how the log on stderr is written"},
	}
}

// Args returns the command line that makes a roqd run with o.
func (o Options) Args() []string {
	defaults := Defaults()
	usual := defaults.Settings()
	var args []string
	for i, s := range o.Settings() {
		if value := s.Value.String(); value != usual[i].Value.String() {
			args = append(args, "--"+s.Name+"="+value)
		}
	}
	return args
}
