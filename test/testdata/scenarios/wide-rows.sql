-- As many columns as a table can have, with nulls and dropped ones among them.
do $$ begin
  execute (select format('create table wide (id int primary key, %s)', string_agg(format('c%s %s', n, (array['int2', 'text', 'bool'])[n % 3 + 1]), ', '))
    from generate_series(1, 1599) n);
end $$;
alter table wide replica identity full;
insert into wide (id) values (1);
insert into wide (id, c7, c8, c9, c1599) values (2, 'seven', true, 9, 1599);
alter table wide drop c8, drop c1599;
update wide set c1598 = false;
delete from wide;
