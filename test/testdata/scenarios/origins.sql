-- Under a replication origin a transaction has the origin's name and commit time.
create table copy (id int primary key);
select pg_replication_origin_create('upstream "east"');
select pg_replication_origin_session_setup('upstream "east"');
begin;
select pg_replication_origin_xact_setup('AB/CDEF', '2001-02-03 04:05:06.5Z');
insert into copy values (1);
commit;
begin;
select pg_replication_origin_xact_setup('AB/DDDD', '2002-02-03 04:05:06Z');
alter table copy add note text;
insert into copy values (2, 'prepared');
prepare transaction 'from upstream';
select pg_replication_origin_xact_setup('AB/EEEE', '2003-02-03 04:05:06Z');
commit prepared 'from upstream';
select pg_replication_origin_session_reset();
insert into copy values (3, 'local');
\session b
select pg_replication_origin_create('upstream west');
select pg_replication_origin_session_setup('upstream west');
insert into copy values (4, 'with no time of its own');
select pg_replication_origin_session_reset();
