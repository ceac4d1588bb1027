#include "wire/file_capabilities.h"

#include "wire/protocol.h"

#include <linux/capability.h>
#include <sys/xattr.h>

/* The layout is that of struct vfs_ns_cap_data, of which earlier versions have only the start. */
static bool parse(struct cursor bytes, struct file_capabilities *ret, uint32_t *ret_root_id)
{
    const uint32_t magic = cursor_u32(&bytes), version = magic & VFS_CAP_REVISION_MASK;

    *ret = (struct file_capabilities){.effective = magic & VFS_CAP_FLAGS_EFFECTIVE};
    for (unsigned shift = 0; shift < (version == VFS_CAP_REVISION_1 ? 32 : 64); shift += 32) {
        ret->permitted |= (uint64_t)cursor_u32(&bytes) << shift;
        ret->inheritable |= (uint64_t)cursor_u32(&bytes) << shift;
    }
    *ret_root_id = version == VFS_CAP_REVISION_3 ? cursor_u32(&bytes) : 0;
    return cursor_finished(&bytes) && version >= VFS_CAP_REVISION_1 &&
           version <= VFS_CAP_REVISION_3;
}

bool file_capabilities_parse(struct cursor bytes, struct file_capabilities *ret)
{
    uint32_t root_id;

    return parse(bytes, ret, &root_id);
}

void file_capabilities_put(struct buffer *out, const struct file_capabilities *capabilities,
                           uint32_t root_id)
{
    buffer_put_u32(out, (root_id ? VFS_CAP_REVISION_3 : VFS_CAP_REVISION_2) |
                            (capabilities->effective ? VFS_CAP_FLAGS_EFFECTIVE : 0));
    for (unsigned shift = 0; shift < 64; shift += 32) {
        buffer_put_u32(out, (uint32_t)(capabilities->permitted >> shift));
        buffer_put_u32(out, (uint32_t)(capabilities->inheritable >> shift));
    }
    if (root_id)
        buffer_put_u32(out, root_id);
}

int file_capabilities_read(int fd, struct file_capabilities *ret)
{
    struct file_capabilities found;
    uint8_t bytes[XATTR_CAPS_SZ_3];
    uint32_t root_id;

    *ret = (struct file_capabilities){0};
    ssize_t len = fgetxattr(fd, FILE_CAPABILITIES_ATTRIBUTE, bytes, sizeof(bytes));
    /* EOVERFLOW is for a root that has no id in the caller's user namespace. */
    if (len < 0)
        return errno == ENODATA || errno == EOPNOTSUPP || errno == EOVERFLOW ? 0 : -1;
    /* Any user can set capabilities for a user namespace of their own. Those must not come back as
     * root's. */
    if (parse(cursor_over(bytes, (size_t)len), &found, &root_id) &&
        (root_id == 0 || root_id == FILE_CAPABILITIES_JAIL_ROOT))
        *ret = found;
    return 0;
}

int file_capabilities_write(int fd, const struct file_capabilities *capabilities, uint32_t root_id)
{
    AUTO_BUFFER struct buffer bytes = {0};

    if (!file_capabilities_exist(capabilities))
        return 0;
    file_capabilities_put(&bytes, capabilities, root_id);
    return bytes.failed ? -1 : fsetxattr(fd, FILE_CAPABILITIES_ATTRIBUTE, bytes.data, bytes.len, 0);
}

uint64_t file_capabilities_fit(struct file_capabilities *capabilities)
{
    const uint64_t available = 0 GUEST_CAPABILITIES(OR_CAPABILITY);
    const uint64_t lacking = capabilities->effective ? capabilities->permitted & ~available : 0;

    capabilities->permitted &= ~lacking;
    return lacking;
}

void file_capabilities_name(struct buffer *out, uint64_t mask)
{
    /* In the order of their numbers. */
    const char *name =
        "chown dac_override dac_read_search fowner fsetid kill setgid setuid setpcap "
        "linux_immutable net_bind_service net_broadcast net_admin net_raw ipc_lock ipc_owner "
        "sys_module sys_rawio sys_chroot sys_ptrace sys_pacct sys_admin sys_boot sys_nice "
        "sys_resource sys_time sys_tty_config mknod lease audit_write audit_control setfcap "
        "mac_override mac_admin syslog wake_alarm block_suspend audit_read perfmon bpf "
        "checkpoint_restore";
    const char *comma = "";

    for (unsigned number = 0; number < 64; number++) {
        const int len = (int)strcspn(name, " ");
        if (mask >> number & 1) {
            if (len > 0)
                buffer_printf(out, "%scap_%.*s", comma, len, name);
            else
                buffer_printf(out, "%s%u", comma, number);
            comma = ",";
        }
        name += len + (name[len] == ' ');
    }
}
