package wire

// A detached job is in flight without a connection, as for a worker that speaks HTTP. A worker detaches a job with a nack
// of the kind [Detached]. Any connection to the service [Work] may then answer for it, with one of these actions and the
// job's GroupID, Offset and Attempt in its [Hello]. The leader's last frame is a [Served], which counts the job if that
// attempt was in flight, and comes once the effect is replicated.
const (
	ExtendDetached Action = "extend-detached"
	ReadDetached   Action = "read-detached" // extends the job, and sends it as a [Job]
	EndDetached    Action = "end-detached"  // the client sends a [Result] or a [Nack] after the welcome
)
