package gofer

import "golang.org/x/sys/unix"

func (i *inode) takeHostTimes() {
	direct, ok := i.impl.(*directfsInode)
	if !ok || i.mtimeDirty.Load() == 0 {
		return
	}
	i.metadataMu.Lock()
	defer i.metadataMu.Unlock()
	i.dataMu.RLock()
	hostHasAll := i.dirty.IsEmpty()
	i.dataMu.RUnlock()
	var host unix.Statx_t
	if hostHasAll && unix.Statx(direct.controlFD, "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &host) == nil {
		i.mtime.Store(dentryTimestampFromUnix(host.Mtime))
		i.ctime.Store(dentryTimestampFromUnix(host.Ctime))
		i.mtimeDirty.Store(0)
	}
}
