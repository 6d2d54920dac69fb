# Installs and starts a Pontoon cluster. This machine needs the `pontoon` command too.
#
#   ansible-playbook -i inventory.ini -e pontoon_package=$PWD/pontoon.deb pontoon.yml
#
# The secrets are made once, in site/ beside the inventory: keep that directory, and keep it private.
# Run again, the playbook overwrites no file in /etc/pontoon and restarts nothing.
- name: Deploy Pontoon
  hosts: metadata:data
  gather_facts: false
  any_errors_fatal: true
  vars:
    site: "{{ pontoon_site | default(inventory_dir ~ '/site') }}"
    pontoon: [pontoon, --config, "{{ site }}/client.conf"]
  tasks:
    - name: Choose the address to listen on
      ansible.builtin.set_fact:
        address: "{{ pontoon_address | default(ansible_host) }}"

    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ pontoon_package }}"
        dest: /var/cache/pontoon.deb
        mode: "0644"

    - name: Read the list of Debian's packages
      ansible.builtin.apt:
        update_cache: true
      changed_when: false

    - name: Install the package
      ansible.builtin.apt:
        deb: /var/cache/pontoon.deb

    - name: Look for a cluster that is there already
      ansible.builtin.stat:
        path: /etc/pontoon/mds.conf
      register: mds_conf

    - name: Refuse to make new secrets for it
      ansible.builtin.assert:
        that: not mds_conf.stat.exists or (site ~ '/client.conf') is exists
        fail_msg: This host is in a cluster, whose files are not in {{ site }}. Put them back there.
        quiet: true

    - name: Write the configuration, secrets and certificates
      ansible.builtin.command:
        cmd: >-
          pontoon init --out {{ site | quote }}
          {% for host in groups.metadata %} --node {{ host }}={{ hostvars[host].address }} {% endfor %}
          {% if pontoon_floating_address is defined %} --floating-address {{ pontoon_floating_address }} {% endif %}
          {% if pontoon_cluster_name is defined %} --name {{ pontoon_cluster_name | quote }} {% endif %}
          {% if pontoon_allow_drills | default(false) | bool %} --allow-drills {% endif %}
        creates: "{{ site }}/client.conf"
      register: init
      run_once: true
      delegate_to: localhost
      become: false

    - name: Show the ports to open
      ansible.builtin.debug:
        msg: "{{ init.stdout_lines | select('match', 'PORT|[0-9]') }}"
      run_once: true
      when: init is changed

    - name: Start the metadata servers
      when: inventory_hostname in groups.metadata
      block:
        - name: Copy their files
          ansible.builtin.copy:
            src: "{{ site }}/{{ inventory_hostname | lower }}/{{ item }}"
            dest: /etc/pontoon/{{ item }}
            mode: preserve
            force: false
          diff: false
          loop: [ca.pem, ca.key, client.conf, mds.conf]

        - name: Start pontoon-mds
          ansible.builtin.systemd:
            name: pontoon-mds
            state: started
            enabled: true

    - name: Start and add the data servers
      when: inventory_hostname in groups.data | default([])
      vars:
        url: "pontoon://{{ '[' ~ address ~ ']' if ':' in address else address }}:20490"
      block:
        - name: Ask the cluster for their files
          ansible.builtin.command:
            argv: "{{ pontoon + ['ds', 'config', url] }}"
          register: ds_conf
          changed_when: false
          delegate_to: localhost
          become: false

        - name: Copy ds.conf
          ansible.builtin.copy:
            content: |
              {{ ds_conf.stdout }}
              allow_drills = {{ pontoon_allow_drills | default(false) | bool | lower }}
            dest: /etc/pontoon/ds.conf
            mode: "0600"
            force: false

        - name: Start pontoon-ds
          ansible.builtin.systemd:
            name: pontoon-ds
            state: started
            enabled: true

        - name: List those that the cluster has
          ansible.builtin.command:
            argv: "{{ pontoon + ['ds', 'list', '--json'] }}"
          register: known
          changed_when: false
          delegate_to: localhost
          become: false

        - name: Add the others
          ansible.builtin.command:
            argv: "{{ pontoon + ['ds', 'add', inventory_hostname, url, '--label', 'host=' ~ inventory_hostname] }}"
          when: inventory_hostname not in known.stdout | from_json | map(attribute='name')
          delegate_to: localhost
          become: false
