//go:build roq_unsafe_forget_ids

package msglog

// movesCopyIDs is false here, so a message that is published again after a split or a merge is stored twice. This exists
// to show that the fault checker notices.
const movesCopyIDs = false
